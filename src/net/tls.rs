//! The run's own certificate authority. Its key exists only in memory, outside the sandbox.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use super::stream::Io;
use crate::error::{Context, Result};
use crate::plan::network::Host;
use crate::sys::random;

pub const HTTP1: &[u8] = b"http/1.1";
pub const HTTP2: &[u8] = b"h2";

/// A wildcard lets the command ask for any number of names.
const MAX_CACHED_SERVERS: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct CertificateAuthority {
    name: String,
    key: Vec<u8>,
    #[serde(skip)]
    pub certificate: Vec<u8>,
    #[serde(skip)]
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl CertificateAuthority {
    pub fn new() -> Result<Self> {
        // The name differs from that of an enclosing sandbox's authority, which is trusted too.
        let name = format!("sandbox-run {:016x}", random::number().context("cannot name the run's authority")?);
        let made = KeyPair::generate().and_then(|key| Ok((own_params(&name).self_signed(&key)?, key)));
        let (certificate, key) = made.context("cannot make the run's certificate authority")?;
        Ok(Self { name, key: key.serialize_der(), certificate: certificate.der().to_vec(), servers: Mutex::default() })
    }

    /// Shakes hands with `client` as `name`.
    pub async fn accept(&self, name: &Host, client: Box<dyn Io>, http2: bool) -> io::Result<Box<dyn Io>> {
        let mut config = self.server(name)?;
        if http2 {
            Arc::make_mut(&mut config).alpn_protocols = vec![HTTP2.into()];
        }
        Ok(Box::new(Box::pin(TlsAcceptor::from(config).accept(client)).await?))
    }

    fn server(&self, name: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut servers = self.servers.lock().unwrap();
        if let Some(server) = servers.get(name) {
            return Ok(server.clone());
        }
        let (certificate, key) = self.certify(name).map_err(io::Error::other)?;
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config =
            builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate], key.into()));
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![HTTP1.into()];
        if servers.len() >= MAX_CACHED_SERVERS {
            servers.clear();
        }
        Ok(servers.entry(name.clone()).or_insert(config.into()).clone())
    }

    fn certify(&self, name: &Host) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>), rcgen::Error> {
        let mut params = CertificateParams::new([name.bare()])?;
        params.distinguished_name.push(DnType::CommonName, "sandbox-run broker");
        // Python's strict checks ask for all of these.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let (key, issuer) =
            (KeyPair::generate()?, Issuer::new(own_params(&self.name), KeyPair::try_from(&self.key[..])?));
        Ok((params.signed_by(&key, &issuer)?.into(), key.serialize_der().into()))
    }
}

fn own_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// `ring` builds with a C compiler alone, and links statically.
#[expect(deprecated, reason = "it has no post-quantum key exchange, which docs/network.md states")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
