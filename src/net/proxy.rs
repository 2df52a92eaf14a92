//! The proxy's port, which speaks HTTP and SOCKS5.

use std::io;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::dial::in_time;
use super::gateway::{Gateway, Sending};
use super::http::Session;
use super::{socks, tunnel};

pub async fn serve(gateway: &Arc<Gateway>, mut client: TcpStream, sending: Sending) -> io::Result<()> {
    let mut first = [0];
    in_time(client.peek(&mut first)).await?;
    if first == [socks::VERSION] {
        let target = gateway.relay.named(in_time(socks::accept(&mut client)).await?);
        let tunnel = tunnel::open(gateway, target).await;
        socks::reply(&mut client, tunnel.as_ref().err()).await?;
        let Ok(tunnel) = tunnel else { return Ok(()) };
        return tunnel.serve(client, Vec::new(), sending).await;
    }
    let Some((tunnel, upgraded)) = Session::new(gateway, None, None).serve(client).await? else {
        return Ok(());
    };
    let parts = upgraded.downcast::<TokioIo<TcpStream>>().map_err(|_| io::ErrorKind::InvalidData)?;
    tunnel.serve(parts.io.into_inner(), parts.read_buf.to_vec(), sending).await
}
