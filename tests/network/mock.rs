//! Servers for tests, plain or behind TLS. Start them inside `in_private_network`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// A made-up certificate authority. The runner trusts it when `SSL_CERT_FILE` names a file that holds `pem()`.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("test authority {}", getrandom::u32().unwrap()));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for `names` and its key, for a server in another process.
    pub fn server_pem(&self, names: &[&str]) -> String {
        let (certificate, key) = self.issue(IsCa::ExplicitNoCa, names);
        certificate.pem() + &key.serialize_pem()
    }

    fn issue(&self, is_ca: IsCa, names: &[&str]) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
        params.is_ca = is_ca;
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    /// What a server needs to speak for `names`.
    pub fn certify(&self, names: &[&str]) -> Option<Arc<ServerConfig>> {
        self.certify_as(IsCa::NoCa, names)
    }

    #[expect(deprecated, reason = "the same provider as the runner's")]
    pub fn certify_as(&self, is_ca: IsCa, names: &[&str]) -> Option<Arc<ServerConfig>> {
        let (certificate, key) = self.issue(is_ca, names);
        let chain = vec![certificate.der().clone()];
        let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Some(Arc::new(config.with_single_cert(chain, key.serialize_der().try_into().unwrap()).unwrap()))
    }
}

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and the query, or whatever else stands in their place.
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn read(stream: &mut impl BufRead) -> Option<Self> {
        let first = line(stream)?;
        let mut words = first.split(' ').map(str::to_owned);
        let mut request = Self { method: words.next()?, target: words.next()?, headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = line(stream)?.split_once(':') {
            request.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        if request.header("transfer-encoding") == "chunked" {
            loop {
                let size = u64::from_str_radix(&line(stream)?, 16).ok()?;
                stream.take(size).read_to_end(&mut request.body).ok()?;
                line(stream)?;
                if size == 0 {
                    return Some(request);
                }
            }
        }
        stream.take(request.header("content-length").parse().unwrap_or(0)).read_to_end(&mut request.body).ok()?;
        Some(request)
    }
}

fn line(stream: &mut impl BufRead) -> Option<String> {
    let mut line = String::new();
    (stream.read_line(&mut line).ok()? > 0).then(|| line.trim_end().to_owned())
}

/// Writes a whole reply.
pub fn reply(stream: &mut dyn Stream, status: u16, content_type: &str, body: impl AsRef<[u8]>) {
    let length = body.as_ref().len();
    let head = format!("HTTP/1.1 {status} Mock\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n");
    let _ = stream.write_all(&[head.as_bytes(), body.as_ref()].concat()).and_then(|()| stream.flush());
}

/// An HTTP/1.1 server that lives as long as the test's process.
pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `handler` writes the reply to each request, on the connection's own thread.
    pub fn start(
        address: &str,
        tls: Option<Arc<ServerConfig>>,
        handler: impl Fn(&Request, &mut dyn Stream) + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let port = listen(address, move |socket| {
            let stream: Box<dyn Stream> = match &tls {
                Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket)),
                None => Box::new(socket),
            };
            let mut stream = BufReader::new(stream);
            while let Some(request) = Request::read(&mut stream) {
                log.lock().unwrap().push(request.clone());
                handler(&request, stream.get_mut());
            }
        });
        Self { port, requests }
    }

    /// Answers everything with `text`.
    pub fn saying(address: &str, tls: Option<Arc<ServerConfig>>, text: &'static str) -> Self {
        Self::start(address, tls, move |_, stream| reply(stream, 200, "text/plain", text))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// Runs `serve` on a thread for each connection. Returns the port.
pub fn listen(address: &str, serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind(address).unwrap_or_else(|error| panic!("cannot listen on {address}: {error}"));
    let port = listener.local_addr().unwrap().port();
    let serve = Arc::new(serve);
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(socket));
        }
    });
    port
}

/// Greets each client, and sends back what it sent once it has stopped sending. Returns the port.
pub fn echo(address: &str, greeting: &'static str) -> u16 {
    listen(address, move |mut socket| {
        let mut received = Vec::new();
        let _ = socket.write_all(greeting.as_bytes());
        let _ = socket.read_to_end(&mut received).and_then(|_| socket.write_all(&received));
    })
}

/// Passes bytes both ways until both sides are done.
pub fn join(near: &TcpStream, far: &TcpStream) {
    std::thread::scope(|scope| {
        for (mut from, mut to) in [(near, far), (far, near)] {
            scope.spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
        }
    });
}
