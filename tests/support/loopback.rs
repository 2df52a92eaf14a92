//! Sets up `lo` by rtnetlink(7), since a fresh Linux may lack `ip`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::IpAddr;

use ipnet::IpNet;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

/// The index of `lo` in every network namespace.
const LO: [u8; 4] = 1u32.to_ne_bytes();
const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;

/// Brings it up with `addresses`, and routes 203.0.113.0/24 to it.
pub fn configure(addresses: &[&str]) {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    request(libc::RTM_NEWLINK, 0, &[[0; 4], LO, up, up].concat());
    for address in addresses {
        let net: IpNet = address.parse().unwrap_or_else(|_| address.parse::<IpAddr>().unwrap().into());
        let (family, octets) = match net.addr() {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        let head = [family as u8, net.prefix_len(), libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
        request(libc::RTM_NEWADDR, CREATE, &[&head[..], &LO, &attribute(libc::IFA_LOCAL, &octets)].concat());
    }
    let head = [libc::AF_INET as u8, 24, 0, 0];
    let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let attributes = [attribute(libc::RTA_DST, &[203, 0, 113, 0]), attribute(libc::RTA_OIF, &LO)];
    request(libc::RTM_NEWROUTE, CREATE, &[[head, kind, [0; 4]].concat(), attributes.concat()].concat());
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat()
}

#[track_caller]
fn request(kind: u16, flags: i32, body: &[u8]) {
    const HEADER: usize = size_of::<libc::nlmsghdr>();
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute);
    let mut kernel = File::from(kernel.unwrap());
    let (length, flags) = ((HEADER + body.len()) as u32, (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16);
    let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat();
    kernel.write_all(&message).unwrap();
    let mut reply = [0; HEADER + 4];
    kernel.read_exact(&mut reply).unwrap();
    let errno = -i32::from_ne_bytes(reply[HEADER..].try_into().unwrap());
    assert!(errno == 0, "cannot set up lo: {}", std::io::Error::from_raw_os_error(errno));
}
