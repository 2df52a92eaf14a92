//! Undoes a request's `Content-Encoding`, within a bound.

use std::io::Read;

use miniz_oxide::inflate::{decompress_to_vec_with_limit, decompress_to_vec_zlib_with_limit};
use ruzstd::decoding::StreamingDecoder;

/// Unset for an unknown encoding, a damaged body, or one that grows past `limit`.
pub fn decode(encoding: &[u8], body: &[u8], limit: usize) -> Option<Vec<u8>> {
    match &encoding.trim_ascii().to_ascii_lowercase()[..] {
        b"identity" => Some(body.into()),
        b"gzip" | b"x-gzip" => {
            let plain = decompress_to_vec_with_limit(after_gzip_header(body)?, limit).ok()?;
            // The length at the end is that of the last member, and only the first has been read.
            body.ends_with(&(plain.len() as u32).to_le_bytes()).then_some(plain)
        }
        b"deflate" => decompress_to_vec_zlib_with_limit(body, limit).ok(),
        b"zstd" => {
            let (mut rest, mut plain) = (body, Vec::new());
            StreamingDecoder::new(&mut rest).ok()?.take(limit as u64 + 1).read_to_end(&mut plain).ok()?;
            (plain.len() <= limit && rest.is_empty()).then_some(plain)
        }
        _ => None,
    }
}

fn after_gzip_header(body: &[u8]) -> Option<&[u8]> {
    const CHECKSUM: u8 = 2;
    const EXTRA: u8 = 4;
    const NAME_AND_COMMENT: [u8; 2] = [8, 16];
    let (&[0x1f, 0x8b, 8, flags, ..], mut rest) = body.split_first_chunk::<10>()? else { return None };
    if flags & EXTRA != 0 {
        let (length, extra) = rest.split_first_chunk()?;
        rest = extra.get(u16::from_le_bytes(*length).into()..)?;
    }
    for _ in NAME_AND_COMMENT.iter().filter(|&flag| flags & flag != 0) {
        rest = &rest[memchr::memchr(0, rest)? + 1..];
    }
    rest.get(if flags & CHECKSUM != 0 { 2 } else { 0 }..)
}
