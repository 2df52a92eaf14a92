//! SOCKS5 (RFC 1928 and 1929), as the sandbox's server and as an upstream proxy's client.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::admit::Failure;
use super::stream::Io;
use crate::plan::network::{Host, Target};

pub const VERSION: u8 = 5;

const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const NO_COMMON_METHOD: u8 = 0xff;
const PASSWORD_VERSION: u8 = 1;

const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const HOST_UNREACHABLE: u8 = 4;
const CONNECTION_REFUSED: u8 = 5;
const COMMAND_UNSUPPORTED: u8 = 7;
const ADDRESS_UNSUPPORTED: u8 = 8;

/// Reads a client's request. What is not a `CONNECT` to a well-formed host is answered here, and is an error.
pub async fn accept(client: &mut impl Io) -> io::Result<Target> {
    client.read_u8().await?;
    if !read_counted(client).await?.contains(&NO_AUTHENTICATION) {
        client.write_all(&[VERSION, NO_COMMON_METHOD]).await?;
        return Err(io::ErrorKind::Unsupported.into());
    }
    client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let code = match read_message(client).await? {
        (CONNECT, Some(target)) => return Ok(target),
        (CONNECT, None) => ADDRESS_UNSUPPORTED,
        _ => COMMAND_UNSUPPORTED,
    };
    write_reply(client, code).await?;
    Err(io::ErrorKind::Unsupported.into())
}

pub async fn reply(client: &mut impl Io, failure: Option<&Failure>) -> io::Result<()> {
    let code = match failure {
        None => SUCCEEDED,
        Some(Failure::Refused(..)) => NOT_ALLOWED,
        Some(Failure::Unreachable(error)) if error.kind() == io::ErrorKind::ConnectionRefused => CONNECTION_REFUSED,
        Some(Failure::Unreachable(_)) => HOST_UNREACHABLE,
    };
    write_reply(client, code).await
}

/// Asks `proxy` for a connection to `target`.
pub async fn request(proxy: &mut impl Io, target: &Target, credentials: Option<(&str, &str)>) -> io::Result<()> {
    let methods = if credentials.is_some() { &[NO_AUTHENTICATION, PASSWORD][..] } else { &[NO_AUTHENTICATION] };
    proxy.write_all(&[vec![VERSION], counted(methods)?].concat()).await?;
    let is_let_in = match (read_array(proxy).await?, credentials) {
        ([VERSION, NO_AUTHENTICATION], _) => true,
        ([VERSION, PASSWORD], Some((user, password))) => {
            proxy.write_all(&[vec![PASSWORD_VERSION], counted(user)?, counted(password)?].concat()).await?;
            matches!(read_array(proxy).await?, [_, SUCCEEDED])
        }
        _ => false,
    };
    if !is_let_in {
        return Err(io::Error::other("it wants another user and password"));
    }
    let (kind, address) = match &target.host {
        Host::Name(name) => (NAME, counted(name)?),
        Host::Ip(IpAddr::V4(address)) => (IPV4, address.octets().into()),
        Host::Ip(IpAddr::V6(address)) => (IPV6, address.octets().into()),
    };
    proxy.write_all(&[&[VERSION, CONNECT, 0, kind], &address[..], &target.port.to_be_bytes()].concat()).await?;
    match read_message(proxy).await? {
        (SUCCEEDED, _) => Ok(()),
        (code, _) => Err(io::Error::other(format!("it answered with SOCKS error {code}"))),
    }
}

/// A request and a reply have one shape: a command or status, then an address.
async fn read_message(stream: &mut impl Io) -> io::Result<(u8, Option<Target>)> {
    let [VERSION, code, _, kind] = read_array(stream).await? else { return Err(io::ErrorKind::InvalidData.into()) };
    let host = match kind {
        IPV4 => Some(Host::Ip(read_array::<4>(stream).await?.into())),
        IPV6 => Some(Host::Ip(IpAddr::from(read_array::<16>(stream).await?).to_canonical())),
        NAME => str::from_utf8(&read_counted(stream).await?).ok().and_then(Host::parse),
        _ => return Ok((code, None)),
    };
    let port = stream.read_u16().await?;
    Ok((code, host.filter(|_| port != 0).map(|host| Target { host, port })))
}

async fn write_reply(client: &mut impl Io, code: u8) -> io::Result<()> {
    client.write_all(&[VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0]).await
}

async fn read_array<const N: usize>(stream: &mut impl Io) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn read_counted(stream: &mut impl Io) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

fn counted(bytes: impl AsRef<[u8]>) -> io::Result<Vec<u8>> {
    let length = u8::try_from(bytes.as_ref().len()).map_err(|_| io::Error::other("SOCKS5 takes at most 255 bytes"))?;
    Ok([&[length], bytes.as_ref()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_server_reads_what_the_client_wrote() {
        for target in ["api.test:443", "203.0.113.1:22", "[2001:db8::1]:5432"].map(|text| Target::parse(text).unwrap())
        {
            let (mut near, mut far) = tokio::io::duplex(512);
            let server = async {
                assert_eq!(accept(&mut far).await.unwrap(), target);
                reply(&mut far, None).await
            };
            tokio::try_join!(request(&mut near, &target, Some(("user", "password"))), server).unwrap();
        }
    }
}
