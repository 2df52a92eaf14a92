//! Reads one object out of a pack or a loose file. Nothing is checked against its name: the caller compares the bytes.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use miniz_oxide::inflate::stream::{self, InflateState};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};

/// An object is read into memory, so a larger one counts as unreadable.
pub const LARGEST: u64 = 128 << 20;

/// Git makes no longer chain of deltas.
const LONGEST_CHAIN: usize = 4096;
const BLOB: u8 = 3;
const OFFSET_DELTA: u8 = 6;

/// Where the object `id` starts in the pack that `index` describes.
pub fn offset_in_pack(index: &File, id: &[u8]) -> Option<u64> {
    const FAN_OUT: u64 = 8;
    const NAMES: u64 = FAN_OUT + 256 * 4;
    let word = |at| bytes_at(index, at).map(|bytes| u64::from(u32::from_be_bytes(bytes)));
    if bytes_at(index, 0)? != *b"\xfftOc\0\0\0\x02" {
        return None;
    }
    let (first, length) = (u64::from(*id.first()?), id.len() as u64);
    let mut low = if first == 0 { 0 } else { word(FAN_OUT + (first - 1) * 4)? };
    let (mut high, mut name) = (word(FAN_OUT + first * 4)?, vec![0; id.len()]);
    while low < high {
        let middle = low.midpoint(high);
        index.read_exact_at(&mut name, NAMES + middle * length).ok()?;
        match name[..].cmp(id) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
            std::cmp::Ordering::Equal => {
                // After the names come their checksums, their offsets, and the offsets that need more than 31 bits.
                let count = word(NAMES - 4)?;
                let offsets = NAMES + count * (length + 4);
                let offset = word(offsets + middle * 4)?;
                let Some(large) = offset.checked_sub(1 << 31) else { return Some(offset) };
                return bytes_at(index, offsets + count * 4 + large * 8).map(u64::from_be_bytes);
            }
        }
    }
    None
}

pub fn loose_blob(file: &File) -> Option<Vec<u8>> {
    let mut bytes = inflate(reader(file, 0))?;
    let header = bytes.iter().position(|&byte| byte == 0).filter(|_| bytes.starts_with(b"blob "))?;
    bytes.drain(..=header);
    Some(bytes)
}

/// Nothing for a delta that names its base by ID, which only the tips of a fetched pack do.
pub fn packed_blob(pack: &File, mut offset: u64) -> Option<Vec<u8>> {
    let mut deltas = Vec::new();
    let mut blob = loop {
        let mut entry = reader(pack, offset);
        let first = byte(&mut entry)?;
        if first & 0x80 != 0 {
            size(&mut entry)?;
        }
        match first >> 4 & 7 {
            BLOB => break inflate(entry)?,
            OFFSET_DELTA if deltas.len() < LONGEST_CHAIN => offset = offset.checked_sub(distance(&mut entry)?)?,
            _ => return None,
        }
        deltas.push(entry);
    };
    for delta in deltas.into_iter().rev() {
        blob = apply(&blob, &inflate(delta)?)?;
    }
    Some(blob)
}

fn apply(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    size(&mut delta)?;
    let length = size(&mut delta).filter(|&length| length <= LARGEST)? as usize;
    let mut result = Vec::new();
    while let Some(command) = byte(&mut delta).filter(|_| result.len() <= length) {
        if command & 0x80 == 0 {
            result.extend(delta.split_off(..command.into())?);
            continue;
        }
        // Each of the other bits says whether one byte of the start, and then of the count, follows.
        let mut fields = [0; 8];
        for bit in (0..7).filter(|bit| command >> bit & 1 == 1) {
            fields[bit] = byte(&mut delta)?;
        }
        let fields = u64::from_le_bytes(fields);
        let (start, count) = (fields as u32 as usize, (fields >> 32) as usize);
        result.extend(base.get(start..start + if count == 0 { 0x10000 } else { count })?);
    }
    (result.len() == length).then_some(result)
}

fn inflate(mut packed: impl BufRead) -> Option<Vec<u8>> {
    let (mut state, mut bytes, mut output) = (InflateState::new_boxed(DataFormat::Zlib), Vec::new(), [0; 8192]);
    while bytes.len() as u64 <= LARGEST {
        let step = stream::inflate(&mut state, packed.fill_buf().ok()?, &mut output, MZFlush::None);
        bytes.extend_from_slice(&output[..step.bytes_written]);
        packed.consume(step.bytes_consumed);
        match step.status.ok()? {
            MZStatus::StreamEnd => return Some(bytes),
            _ if step.bytes_consumed + step.bytes_written == 0 => break,
            _ => {}
        }
    }
    None
}

/// Seven bits to a byte, the lowest first.
fn size(bytes: &mut impl Read) -> Option<u64> {
    let mut value = 0;
    for shift in (0..63).step_by(7) {
        let next = byte(bytes)?;
        value |= u64::from(next & 0x7f) << shift;
        if next & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

/// Seven bits to a byte, the highest first, with one added at each step.
fn distance(bytes: &mut impl Read) -> Option<u64> {
    let mut value = 0u64;
    loop {
        let next = byte(bytes)?;
        value = value.checked_add((next & 0x7f).into())?;
        if next & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

fn byte(bytes: &mut impl Read) -> Option<u8> {
    let mut one = [0];
    bytes.read_exact(&mut one).ok().map(|()| one[0])
}

fn bytes_at<const N: usize>(file: &File, at: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
}

/// It has a position of its own, so threads can share the file.
fn reader(file: &File, at: u64) -> impl BufRead + use<'_> {
    struct ReadAt<'a>(&'a File, u64);
    impl Read for ReadAt<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
        }
    }
    BufReader::new(ReadAt(file, at))
}
