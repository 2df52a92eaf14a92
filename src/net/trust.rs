//! The certificates that the gateway trusts, and the files that make programs inside trust the gateway.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsConnector;

use super::stream::Io;
use super::tls::{HTTP1, HTTP2};
use crate::error::{Context, Result};
use crate::plan::Staged;
use crate::plan::network::{Host, Trust};
use crate::plan::view::moved;
use crate::text::shown;

const JAVA_STORE_START: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const JAVA_TRUSTED_ENTRY: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
pub struct Roots {
    /// Parsed when the first server is verified.
    pub system: Option<PathBuf>,
    /// Read before the launch, since the command may be able to write these files.
    extra: Vec<Vec<u8>>,
    #[serde(skip)]
    client: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Roots {
    pub fn read(trust: &Trust) -> Result<Self> {
        let files: Vec<_> = trust.extra.iter().map(|path| read(path)).collect::<Result<_>>()?;
        let extra = files.iter().flat_map(|pem| certificates(pem)).collect();
        Ok(Self { system: trust.system.clone(), extra, client: OnceLock::new() })
    }

    /// Shakes hands with `server`, which must prove that it is `name`. Also says whether it took an offer of HTTP/2.
    pub async fn negotiate(&self, name: &Host, server: Box<dyn Io>, http2: bool) -> io::Result<(Box<dyn Io>, bool)> {
        let name = ServerName::try_from(name.bare()).map_err(io::Error::other)?;
        let mut config = self.client.get_or_init(|| self.client_config()).clone().map_err(io::Error::other)?;
        if http2 {
            Arc::make_mut(&mut config).alpn_protocols.insert(0, HTTP2.into());
        }
        let stream = Box::pin(TlsConnector::from(config).connect(name, server)).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        Ok((Box::new(stream), is_http2))
    }

    fn client_config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let system = self.system.iter().flat_map(std::fs::read).next().unwrap_or_default();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(
            certificates(&system).chain(self.extra.iter().cloned()).map(CertificateDer::from),
        );
        let builder = ClientConfig::builder_with_provider(super::tls::provider());
        let mut config =
            builder.with_safe_default_protocol_versions()?.with_root_certificates(store).with_no_client_auth();
        config.alpn_protocols = vec![HTTP1.into()];
        Ok(config.into())
    }

    /// Only certificates are taken from the caller's files, which may hold private keys too.
    pub fn stage(&self, authority: Option<&Vec<u8>>, trust: &Trust, staged: &mut Staged) -> Result<()> {
        let additions: Vec<_> = authority.into_iter().chain(&self.extra).cloned().collect();
        let added: String = additions.iter().map(|certificate| pem(certificate)).collect();
        let mut bundle = self.system.as_deref().map(read).transpose()?.unwrap_or_default();
        let original = |path: &Path| read(&moved(path, Path::new("/"), trust.image.as_deref().unwrap_or("/".as_ref())));
        // An image may trust authorities of its own.
        if let Some(own) = trust.replaced.as_ref().filter(|_| trust.image.is_some()) {
            bundle.extend(certificates(&original(own)?).flat_map(|it| format!("\n{}", pem(&it)).into_bytes()));
        }
        for path in &trust.java {
            let store = original(path)?;
            let store = java_store(&store, &additions).or_else(|| {
                let all: Vec<_> = certificates(&bundle).chain(additions.iter().cloned()).collect();
                java_store(&[&JAVA_STORE_START[..], &[0; 4 + SHA1_OUTPUT_LEN]].concat(), &all)
            });
            staged.files.extend(store.map(|store| (trust.moved_java.as_ref().unwrap_or(path).clone(), store)));
        }
        bundle.reserve_exact(added.len() + 1);
        bundle.push(b'\n');
        bundle.extend(added.as_bytes());
        staged.files.extend(trust.replaced.clone().map(|path| (path, bundle.clone())));
        staged.files.extend([(trust.bundle(), bundle), (trust.additions(), added.into())]);
        Ok(())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read the certificates in {}", shown(path)))
}

fn certificates(pem: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
    // A bundle's comments may be in any encoding.
    let (Ok(text) | Err(text)) = crate::text::input::decode(pem);
    CertificateDer::pem_slice_iter(text.as_bytes()).flatten().map(|der| der.to_vec()).collect::<Vec<_>>().into_iter()
}

fn pem(certificate: &[u8]) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

/// `store` with `additions`. Unset unless it is in the JKS format, which every JVM reads whatever its default is.
fn java_store(store: &[u8], additions: &[Vec<u8>]) -> Option<Vec<u8>> {
    let (count, rest) = store.strip_prefix(&JAVA_STORE_START)?.split_first_chunk()?;
    let (entries, _checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let first = u32::from_be_bytes(*count);
    let count = first.checked_add(additions.len() as u32)?;
    let mut store = [&JAVA_STORE_START[..], &count.to_be_bytes(), entries].concat();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (number, certificate) in (first..count).zip(additions) {
        let (alias, date) = (text(&format!("sandbox-run-{number}")), 0u64.to_be_bytes());
        let length = (certificate.len() as u32).to_be_bytes();
        store.extend(
            [&JAVA_TRUSTED_ENTRY.to_be_bytes()[..], &alias, &date, &text("X.509"), &length, certificate].concat(),
        );
    }
    // The format's checksum covers the password, which for this file is always the same, and a fixed phrase.
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &store].concat());
    store.extend(checksum.as_ref());
    Some(store)
}
