//! Git's pkt-line format: four hexadecimal digits of length, and then the bytes.

use std::io::{self, Read, Write};

use crate::text::shown;

pub const FLUSH: &[u8] = b"0000";
pub const DELIMITER: &[u8] = b"0001";
/// Leaves room for the number of a side band.
pub const MAX_DATA: usize = 65515;

#[derive(PartialEq)]
pub enum Packet {
    Data(Vec<u8>),
    Flush,
    Delimiter,
    End,
}

pub fn fail<T>(message: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(message.into()))
}

/// Takes no byte past the packet.
pub fn read(from: &mut dyn Read) -> io::Result<Packet> {
    let mut digits = [0; 4];
    if from.read(&mut digits[..1])? == 0 {
        return Ok(Packet::End);
    }
    from.read_exact(&mut digits[1..])?;
    match digits.iter().try_fold(0, |sum, &digit| Some(sum * 16 + char::from(digit).to_digit(16)? as usize)) {
        Some(0) => Ok(Packet::Flush),
        Some(1) => Ok(Packet::Delimiter),
        Some(length @ 4..=65520) => {
            let mut data = vec![0; length - 4];
            from.read_exact(&mut data).map(|()| Packet::Data(data))
        }
        _ => fail("the other side does not speak git's protocol"),
    }
}

/// Unset at a flush. An `ERR` is an error.
pub fn data(from: &mut dyn Read) -> io::Result<Option<Vec<u8>>> {
    match read(from)? {
        Packet::Data(data) if data.starts_with(b"ERR ") => fail(String::from_utf8_lossy(&data[4..]).trim()),
        Packet::Data(data) => Ok(Some(data)),
        Packet::Flush => Ok(None),
        Packet::Delimiter | Packet::End => fail("the other side hung up"),
    }
}

/// As `data`, less a final new line.
pub fn line(from: &mut dyn Read) -> io::Result<Option<String>> {
    let text = |data: Vec<u8>| String::from_utf8_lossy(data.strip_suffix(b"\n").unwrap_or(&data)).into_owned();
    Ok(data(from)?.map(text))
}

/// The bytes of all packets up to a flush.
pub fn joined(from: &mut dyn Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    while let Packet::Data(data) = read(from)? {
        all.extend(data);
        if all.len() > limit {
            return fail(format!("it is longer than {limit} bytes"));
        }
    }
    Ok(all)
}

/// As many packets as `data` needs.
pub fn framed(data: impl AsRef<[u8]>) -> Vec<u8> {
    let frame = |part: &[u8]| [format!("{:04x}", part.len() + 4).as_bytes(), part].concat();
    data.as_ref().chunks(MAX_DATA + 1).flat_map(frame).collect()
}

pub fn write(to: &mut dyn Write, data: impl AsRef<[u8]>) -> io::Result<()> {
    to.write_all(&framed(data))
}

/// Passes packets on, up to and with a flush.
pub fn pass_section(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    while let Some(data) = data(from)? {
        write(to, data)?;
    }
    to.write_all(FLUSH)
}

/// `io::copy` would splice, which keeps a pipe locked while it waits for a socket.
pub fn pump(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<u64> {
    let (mut buffer, mut total) = (vec![0; 64 << 10], 0);
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(total),
            count => total += to.write_all(&buffer[..count]).map(|()| count as u64)?,
        }
    }
}

/// The first line of an advertisement, with only the capabilities that `keeps` names.
pub fn narrowed(first: &[u8], keeps: impl Fn(&str) -> bool) -> Vec<u8> {
    let Some(end) = first.iter().position(|&byte| byte == 0) else { return first.into() };
    let capabilities = String::from_utf8_lossy(&first[end + 1..]);
    let kept: Vec<_> = capabilities.split_whitespace().filter(|word| keeps(word)).collect();
    [&first[..=end], kept.join(" ").as_bytes(), b"\n"].concat()
}

/// One short line that is safe to print.
pub fn brief(text: &str) -> String {
    shown(text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(600).collect::<String>())
}
