//! Which addresses are not on the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

/// Allowed names resolve into this range inside. Tools that fetch for an agent refuse every reserved range, so it is a
/// corner of a block that is assigned, to the US Department of Defense, and is not known to hold a public service.
pub const RELAY_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(28, 198, 0, 0), 18);

/// Set aside for benchmarks, and used by VPNs as we use ours.
const VPN_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);

/// The command cannot listen below this port, so there a listener on every address takes nothing from it.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// The clouds' metadata services that lie outside the link-local ranges.
const METADATA: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// The addresses on the host's loopback that stand for a run's own, where it has no network namespace.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OwnLoopback {
    /// For the command's servers.
    pub ipv4: Ipv4Addr,
    /// For those that take IPv6 alone, which can have the same ports.
    pub ipv6: Ipv4Addr,
    /// The command can reach neither of these by itself.
    pub guard: Ipv4Addr,
    pub entrance: Ipv4Addr,
}

impl OwnLoopback {
    /// In 127.128.0.0/9, away from the addresses that people choose.
    pub fn numbered(number: u32) -> Self {
        let [ipv4, ipv6, guard, entrance] =
            [1, 2, 3, 4].map(|last| (0x7f80_0000 | (number & 0xf_ffff) << 3 | last).into());
        Self { ipv4, ipv6, guard, entrance }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Public,
    Loopback,
    Private,
    /// Public or private, and on one of this machine's interfaces.
    Own,
    LinkLocal,
}

impl Scope {
    /// Never `Own`: only the gateway knows the interfaces.
    pub fn of(address: IpAddr) -> Self {
        match carried(address) {
            address if METADATA.contains(&address) => Self::LinkLocal,
            address if address.is_loopback() || address.is_unspecified() => Self::Loopback,
            IpAddr::V4(address) => match address.octets() {
                [169, 254, ..] => Self::LinkLocal,
                [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] => Self::Private,
                _ if address.is_private() || is_stand_in(address) => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) if address.is_unicast_link_local() => Self::LinkLocal,
            IpAddr::V6(address) if (0x2000..0x4000).contains(&address.segments()[0]) => Self::Public,
            IpAddr::V6(_) => Self::Private,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Public => "a public address",
            Self::Loopback => "a loopback address",
            Self::Private => "a private address",
            Self::Own => "an address of this machine",
            Self::LinkLocal => "a link-local or metadata address",
        }
    }
}

/// Whether it only stands for a name, in an enclosing sandbox or a VPN.
pub fn is_stand_in(address: Ipv4Addr) -> bool {
    RELAY_RANGE.contains(&address) || VPN_RANGE.contains(&address)
}

/// Where to listen inside for connections to `address`.
pub fn listener_for(address: Ipv4Addr, port: u16) -> SocketAddr {
    (if port < FIRST_UNPRIVILEGED_PORT { Ipv4Addr::UNSPECIFIED } else { address }, port).into()
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to. Any other address is returned as it is.
pub fn carried(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => address.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_scopes_apart() {
        for (scope, addresses) in [
            (Scope::Public, "203.0.113.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::203.0.113.1"),
            (Scope::Loopback, "127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1"),
            (Scope::Private, "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 0.1.2.3 224.0.0.1 255.255.255.255 198.19.0.1"),
            (Scope::Private, "fd00::1 fec0::1 ff02::1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::1"),
            (Scope::LinkLocal, "169.254.169.254 fe80::1 ::ffff:169.254.0.1 fd00:ec2::254 100.100.100.200"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(Scope::of(address.parse().unwrap()), scope, "{address}");
            }
        }
    }
}
