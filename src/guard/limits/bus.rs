//! The one D-Bus call that asks systemd for a scope. A D-Bus crate would bring an async runtime for it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(25);
const LARGEST_MESSAGE: usize = 1 << 20;
/// systemd answers in its machine's byte order.
const BYTE_ORDER: u8 = if cfg!(target_endian = "little") { b'l' } else { b'B' };
const METHOD_CALL: u8 = 1;
const ERROR: u8 = 3;
const SIGNAL: u8 = 4;

/// Asks the manager behind `socket` for a delegated scope named `unit` that holds this process, and waits for it.
pub fn start_scope(socket: &Path, unit: &str) -> io::Result<()> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let uid = crate::text::hexadecimal(nix::unistd::geteuid().to_string().as_bytes());
    stream.write_all(format!("\0AUTH EXTERNAL {uid}\r\nBEGIN\r\n").as_bytes())?;
    let mut replies = BufReader::new(&stream);
    let mut greeting = String::new();
    replies.read_line(&mut greeting)?;
    if !greeting.starts_with("OK ") {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    (&stream).write_all(&request(unit))?;
    loop {
        let (kind, header, body) = receive(&mut replies)?;
        let holds = |bytes: &[u8], text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        match kind {
            // The body is one string: its length, the text and a NUL.
            ERROR => {
                let text = String::from_utf8_lossy(body.get(4..).unwrap_or_default());
                return Err(io::Error::other(text.trim_end_matches('\0')));
            }
            SIGNAL if holds(&header, "JobRemoved") && holds(&body, unit) => return Ok(()),
            _ => {}
        }
    }
}

fn request(unit: &str) -> Vec<u8> {
    let mut body = Message::default();
    body.string(unit).string("fail").array(8, |properties| {
        properties.property("Description", "s").string("sandbox-run");
        properties.property("CollectMode", "s").string("inactive-or-failed");
        properties.property("Delegate", "b").number(1);
        // 0 is the sender, in whatever PID namespace it is.
        properties.property("PIDs", "au").array(4, |pids| _ = pids.number(0));
    });
    body.array(8, |_no_other_units| {});

    let mut message = Message(vec![BYTE_ORDER, METHOD_CALL, 0, 1]);
    message.number(body.0.len() as u32).number(1).array(8, |fields| {
        fields.field(1, "o").string("/org/freedesktop/systemd1");
        fields.field(2, "s").string("org.freedesktop.systemd1.Manager");
        fields.field(3, "s").string("StartTransientUnit");
        fields.field(8, "g").signature("ssa(sv)a(sa(sv))");
    });
    message.align(8).0.extend(body.0);
    message.0
}

/// The next message's type, header fields and body.
fn receive(stream: &mut impl Read) -> io::Result<(u8, Vec<u8>, Vec<u8>)> {
    let mut start = [[0; 4]; 4];
    stream.read_exact(start.as_flattened_mut())?;
    let [[order, kind, ..], body_length, _serial, header_length] = start;
    let [body_length, header_length] = [body_length, header_length].map(|bytes| u32::from_ne_bytes(bytes) as usize);
    if order != BYTE_ORDER || body_length.max(header_length) > LARGEST_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (mut header, mut body) = (vec![0; header_length.next_multiple_of(8)], vec![0; body_length]);
    stream.read_exact(&mut header)?;
    stream.read_exact(&mut body)?;
    Ok((kind, header, body))
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn align(&mut self, boundary: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(boundary), 0);
        self
    }

    fn number(&mut self, value: u32) -> &mut Self {
        self.align(4).0.extend(value.to_ne_bytes());
        self
    }

    fn string(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u32).0.extend(text.bytes().chain([0]));
        self
    }

    fn signature(&mut self, types: &str) -> &mut Self {
        self.0.extend([types.len() as u8].into_iter().chain(types.bytes()).chain([0]));
        self
    }

    /// An array's length leaves out the padding in front of its first element.
    fn array(&mut self, element_alignment: usize, fill: impl FnOnce(&mut Self)) {
        let length_end = self.number(0).0.len();
        let start = self.align(element_alignment).0.len();
        fill(self);
        let length = (self.0.len() - start) as u32;
        self.0[length_end - 4..length_end].copy_from_slice(&length.to_ne_bytes());
    }

    fn property(&mut self, name: &str, types: &str) -> &mut Self {
        self.align(8).string(name).signature(types)
    }

    fn field(&mut self, code: u8, types: &str) -> &mut Self {
        self.align(8).0.push(code);
        self.signature(types)
    }
}
