//! What the machine gives with nothing of Telewarp in the way. Each floor is a median, with each
//! side pinned to its core. A copy goes from one buffer of its whole size to another, as ours do.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::crypto::{CryptoProvider, ring};
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::rustls::{self, CipherSuite, ClientConnection, ServerConnection, StreamOwned};
use quinn::udp::UdpSocketState;
use telewarp_protocol::credentials::Identity;
use telewarp_tests::paths::{installed, kept, source};
use telewarp_tests::relay::{BACK, FRONT, Relay};
use telewarp_tests::{Finished, program, telewarp};

use crate::machine::{Figures, Side};

/// The size of callbench's copies.
pub const BULK_BYTES: usize = 64 << 20;
const BULK_SAMPLES: usize = 7;
const CALL_BYTES: usize = 64;

/// The name in every certificate of Telewarp's.
const SERVER_NAME: &str = "telewarp";

/// The seconds of a blocking TCP round trip.
pub fn tcp_round_trip() -> f64 {
    let (client, server) = tcp_pair();
    exchange(client, server, CALL_BYTES, 5000)
}

/// The bytes a second of TLS 1.3 over TCP.
pub fn tls_bandwidth() -> f64 {
    let (client, server) = tcp_pair();
    let (client_tls, server_tls) = tls();
    let name = SERVER_NAME.try_into().unwrap();
    let client_tls = ClientConnection::new(client_tls.into(), name).unwrap();
    let server_tls = ServerConnection::new(server_tls.into()).unwrap();
    let client = StreamOwned::new(client_tls, Buffered::new(client));
    let server = StreamOwned::new(server_tls, Buffered::new(server));
    BULK_BYTES as f64 / exchange(client, server, BULK_BYTES, BULK_SAMPLES)
}

/// The seconds of a blocking UDP round trip through a relay that delays it by `round_trip`.
pub fn relayed_round_trip(round_trip: Duration) -> f64 {
    let [client, server] = [(); 2].map(|()| UdpSocket::bind((BACK, 0)).unwrap());
    let port = server.local_addr().unwrap().port();
    let _relay = Relay::start([port], round_trip);
    let samples = 25;
    let serve = || {
        for _ in 0..=samples {
            let (_, sender) = server.recv_from(&mut [0; CALL_BYTES]).unwrap();
            server.send_to(&[0], sender).unwrap();
        }
    };
    let ask = || {
        client.send_to(&[1; CALL_BYTES], (FRONT, port)).unwrap();
        client.recv(&mut [0]).unwrap();
    };
    on_two_cores(serve, || median(samples, ask))
}

/// The bytes a second of one stream of quinn, directly or through a relay. It is tuned: a window
/// of 16 MiB, and socket buffers of 4 MiB.
pub fn quinn_bandwidth(round_trip: Option<Duration>) -> f64 {
    let [client, server] = [(); 2].map(|()| UdpSocket::bind((BACK, 0)).unwrap());
    let port = server.local_addr().unwrap().port();
    let relay = round_trip.map(|round_trip| Relay::start([port], round_trip));
    let address = SocketAddr::from((if relay.is_some() { FRONT } else { BACK }, port));

    let mut transport = quinn::TransportConfig::default();
    transport.stream_receive_window((16u32 << 20).into());
    transport.send_window(32 << 20);
    let (transport, (client_tls, server_tls)) = (Arc::new(transport), tls());
    let client_tls = Arc::new(QuicClientConfig::try_from(client_tls).unwrap());
    let server_tls = Arc::new(QuicServerConfig::try_from(server_tls).unwrap());
    let mut client_config = quinn::ClientConfig::new(client_tls);
    let mut server_config = quinn::ServerConfig::with_crypto(server_tls);
    client_config.transport_config(transport.clone());
    server_config.transport_config(transport);

    let serve = || {
        runtime().block_on(async {
            let endpoint = endpoint(server, Some(server_config));
            let connection = endpoint.accept().await.unwrap().await.unwrap();
            let (mut answers, mut data) = connection.accept_bi().await.unwrap();
            let mut buffer = vec![0; BULK_BYTES];
            while data.read_exact(&mut buffer).await.is_ok() {
                answers.write_all(&[0]).await.unwrap();
            }
        });
    };
    let measure = || {
        let runtime = runtime();
        let _inside = runtime.enter();
        let endpoint = endpoint(client, None);
        let connecting = endpoint.connect_with(client_config, address, SERVER_NAME);
        let connection = runtime.block_on(connecting.unwrap()).unwrap();
        let (mut data, mut answers) = runtime.block_on(connection.open_bi()).unwrap();
        let message = vec![1; BULK_BYTES];
        let seconds = median(BULK_SAMPLES, || {
            runtime.block_on(data.write_all(&message)).unwrap();
            runtime.block_on(answers.read_exact(&mut [0])).unwrap();
        });
        endpoint.close(0u8.into(), b"");
        runtime.block_on(endpoint.wait_idle());
        seconds
    };
    BULK_BYTES as f64 / on_two_cores(serve, measure)
}

/// What the device itself takes for callbench's kernel, with HIP called directly.
pub fn device() -> Figures {
    let code = kept("programs").join("bump.hsaco");
    let mut translate = telewarp();
    translate.args(["translate", "--block", "1", "--output"]);
    translate
        .arg(&code)
        .arg(source("tests/benches/calls/bump.ptx"));
    Finished::from(&mut translate).success();
    let program = program::cc(&source("tests/benches/calls/device.c"), &[]);
    let mut command = std::process::Command::new(program);
    command.arg(installed("lib/telewarp/emulator/libamdhip64.so"));
    Figures::of(Side::Node, command.arg(code).arg("bump"))
}

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind((BACK, 0)).expect("loopback is up");
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    (client, server)
}

/// The seconds that it takes to send `bytes` to the other core, and get one byte back.
fn exchange(
    mut client: impl Read + Write + Send,
    mut server: impl Read + Write + Send,
    bytes: usize,
    samples: usize,
) -> f64 {
    let serve = || {
        let mut buffer = vec![0; bytes];
        for _ in 0..=samples {
            server.read_exact(&mut buffer).unwrap();
            server.write_all(&[0]).unwrap();
        }
    };
    let message = vec![1; bytes];
    let ask = || {
        client.write_all(&message).unwrap();
        client.read_exact(&mut [0]).unwrap();
    };
    on_two_cores(serve, || median(samples, ask))
}

fn on_two_cores(serve: impl FnOnce() + Send, measure: impl FnOnce() -> f64 + Send) -> f64 {
    thread::scope(|scope| {
        scope.spawn(|| {
            Side::Node.pin_thread();
            serve();
        });
        let client = scope.spawn(|| {
            Side::Client.pin_thread();
            measure()
        });
        client.join().expect("the client has said why it failed")
    })
}

/// Times `samples` calls, after one that warms up.
fn median(samples: usize, mut call: impl FnMut()) -> f64 {
    let timed = |_| {
        let start = Instant::now();
        call();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..=samples).map(timed).collect();
    times[1..].sort();
    times[1 + samples / 2].as_secs_f64()
}

/// Both ends' settings, with the cipher that Telewarp uses.
#[expect(deprecated, reason = "the floor uses the library that Telewarp does")]
fn tls() -> (rustls::ClientConfig, rustls::ServerConfig) {
    let mut provider: CryptoProvider = ring::default_provider();
    let suites = &mut provider.cipher_suites;
    suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let (provider, identity) = (Arc::new(provider), Identity::generate());
    let versions = [&rustls::version::TLS13];
    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.certificate.clone().into()).unwrap();
    let client = rustls::ClientConfig::builder_with_provider(provider.clone());
    let client = client.with_protocol_versions(&versions).unwrap();
    let client = client.with_root_certificates(roots).with_no_client_auth();
    let server = rustls::ServerConfig::builder_with_provider(provider);
    let server = server.with_protocol_versions(&versions).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.key).into();
    let chain = vec![identity.certificate.into()];
    let server = server.with_no_client_auth().with_single_cert(chain, key);
    (client, server.unwrap())
}

fn runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

fn endpoint(socket: UdpSocket, server: Option<quinn::ServerConfig>) -> quinn::Endpoint {
    let (state, bytes) = (UdpSocketState::new((&socket).into()).unwrap(), 4 << 20);
    state.set_recv_buffer_size((&socket).into(), bytes).unwrap();
    state.set_send_buffer_size((&socket).into(), bytes).unwrap();
    let runtime = Arc::new(quinn::TokioRuntime);
    quinn::Endpoint::new(Default::default(), server, socket, runtime).unwrap()
}

/// Spares rustls a system call for each record that it reads.
struct Buffered(BufReader<TcpStream>);

impl Buffered {
    fn new(stream: TcpStream) -> Self {
        Self(BufReader::with_capacity(256 << 10, stream))
    }
}

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
