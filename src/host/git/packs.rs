//! Reads one object out of a pack or a loose file. Nothing is checked against its name: the caller compares the bytes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use miniz_oxide::inflate::stream::{self, InflateState};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};

use super::index::varint;

/// An object is read into memory, so a larger one counts as unreadable.
pub const LARGEST: u64 = 128 << 20;

/// Git makes no longer chain of deltas.
const LONGEST_CHAIN: usize = 4096;
const BLOB: u8 = 3;
const OFFSET_DELTA: u8 = 6;
const ID_DELTA: u8 = 7;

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

/// How a pack holds an object.
pub enum Stored {
    /// With git's number for its kind.
    Whole(u8),
    /// As changes to the object at this offset.
    OffsetDelta(u64),
    /// As changes to the object whose ID comes first in the data.
    IdDelta,
}

/// Also gives the offset of the entry's data.
pub fn entry(pack: &File, offset: u64) -> Option<(Stored, u64)> {
    let mut buffer = [0; 32];
    pack.read_at(&mut buffer, offset).ok()?;
    let mut rest = &buffer[..];
    skip_size(&mut rest)?;
    let stored = match buffer[0] >> 4 & 7 {
        OFFSET_DELTA => Stored::OffsetDelta(offset.checked_sub(varint(&mut rest)? as u64)?),
        ID_DELTA => Stored::IdDelta,
        kind => Stored::Whole(kind),
    };
    Some((stored, offset.checked_add((buffer.len() - rest.len()) as u64)?))
}

pub fn loose_blob(file: &File) -> Option<Vec<u8>> {
    let mut bytes = Unpacker::new(LARGEST as usize).inflate(file, 0)?;
    let header = bytes.iter().position(|&byte| byte == 0).filter(|_| bytes.starts_with(b"blob "))?;
    bytes.drain(..=header);
    Some(bytes)
}

/// Nothing for a delta that names its base by ID, which only the tips of a fetched pack do.
pub fn packed_blob(pack: &File, mut offset: u64) -> Option<Vec<u8>> {
    let (mut unpacker, mut deltas) = (Unpacker::new(LARGEST as usize), Vec::new());
    let base = loop {
        match entry(pack, offset)? {
            (Stored::Whole(BLOB), data) => break unpacker.inflate(pack, data)?,
            (Stored::OffsetDelta(base), data) if deltas.len() < LONGEST_CHAIN => {
                deltas.push(data);
                offset = base;
            }
            _ => return None,
        }
    };
    deltas.into_iter().rev().try_fold(base, |base, data| unpacker.patch(&base, pack, data))
}

/// It gives nothing for what is damaged, or larger than its limit.
pub struct Unpacker {
    state: Box<InflateState>,
    limit: usize,
}

impl Unpacker {
    pub fn new(limit: usize) -> Self {
        Self { state: InflateState::new_boxed(DataFormat::Zlib), limit }
    }

    /// The zlib stream at `start`, whose length nothing tells.
    pub fn inflate(&mut self, file: &File, start: u64) -> Option<Vec<u8>> {
        self.state.reset(DataFormat::Zlib);
        let (mut bytes, mut offset, mut input, mut output) = (Vec::new(), start, [0; 4096], [0; 16_384]);
        // A stream may hold any number of empty blocks.
        while bytes.len().max((offset - start) as usize / 2) <= self.limit {
            let length = file.read_at(&mut input, offset).ok()?;
            let step = stream::inflate(&mut self.state, &input[..length], &mut output, MZFlush::None);
            bytes.extend_from_slice(&output[..step.bytes_written]);
            offset += step.bytes_consumed as u64;
            match step.status.ok()? {
                MZStatus::StreamEnd => return Some(bytes),
                _ if step.bytes_consumed + step.bytes_written == 0 => break,
                _ => {}
            }
        }
        None
    }

    /// `base` with the delta at `start` applied.
    pub fn patch(&mut self, base: &[u8], pack: &File, start: u64) -> Option<Vec<u8>> {
        let mut delta = &self.inflate(pack, start)?[..];
        skip_size(&mut delta).and_then(|()| skip_size(&mut delta))?;
        let mut result = Vec::new();
        while let Some(&command) = delta.split_off_first() {
            if result.len() > self.limit {
                return None;
            } else if command & 0x80 == 0 {
                result.extend(delta.split_off(..command.into())?);
                continue;
            }
            // Each of the other bits says whether one byte of the start, and then of the count, follows.
            let mut fields = 0u64;
            for bit in (0..7).filter(|bit| command >> bit & 1 == 1) {
                fields |= u64::from(*delta.split_off_first()?) << (8 * bit);
            }
            let count = Some((fields >> 32) as usize).filter(|&count| count > 0).unwrap_or(0x10000);
            result.extend(base.get(fields as u32 as usize..)?.get(..count)?);
        }
        Some(result)
    }
}

/// The caller checks the content, whatever that says.
fn skip_size(bytes: &mut &[u8]) -> Option<()> {
    bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0)?).map(drop)
}

fn bytes_at<const N: usize>(file: &File, at: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
}
