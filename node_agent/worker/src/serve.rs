//! The life of a worker process: take an order from the agent, admit one client, serve it, end.

use std::io::{self, Write};
use std::net::UdpSocket;
use std::os::fd::AsFd;

use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, Endpoint, RecvStream, SendStream};
use telewarp_protocol::command::Hello;
use telewarp_protocol::credentials::{Identity, Secret};
use telewarp_protocol::frame::{self, FrameReader, lost};
use telewarp_protocol::handle::Number;
use telewarp_protocol::quic::{self, Traffic};
use telewarp_protocol::{Failure, FailureKind};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::client::{Client, Outgoing, catching_panics};
use crate::dispatch::{Dispatcher, MAX_STREAMS};

use crate::local::{Devices, Listening, Order, Serve};
use crate::{Agent, Backend, Library, abort};

/// How long a worker waits for its client to connect.
const ADMISSION_TIME: Duration = Duration::from_secs(10);

/// How many strangers may be shaking hands at once.
const MAX_CANDIDATES: usize = 16;

/// How long a failed worker stays for its client to hear why.
const FAREWELL_TIME: Duration = Duration::from_secs(1);

/// Runs a worker on the back end `B`, and ends the process.
pub fn main<B: Backend>() -> ! {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Every stream may wait at once, and the waits of the client's threads come on top.
        .max_blocking_threads(2 * MAX_STREAMS)
        .build();
    let outcome = match &runtime {
        Ok(runtime) => catching_panics(|| runtime.block_on(obey::<B>())),
        Err(error) => Err(FailureKind::INTERNAL.because(error)),
    };
    if let Err(failure) = &outcome {
        // The agent may be gone, and the pipe with it.
        let _ = writeln!(io::stderr(), "{failure}");
    }
    // The kernel's driver frees the devices. A runtime's exit handlers would first wait for
    // kernels, which may never end.
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

async fn obey<B: Backend>() -> Result<(), Failure> {
    let (from_agent, mut to_agent) = agent_socket()
        .map_err(|_| FailureKind::INVALID.because("this program is for `telewarp` to start"))?
        .into_split();
    let mut from_agent = FrameReader::new(from_agent);
    let order = match Order::decode(&from_agent.expect().await?)? {
        Order::Serve(order) => order,
        Order::Probe(_) => {
            return match B::open() {
                Ok(backend) => frame::write(&mut to_agent, &survey(&backend)).await,
                Err(failure) => frame::write(&mut to_agent, &failure).await,
            };
        }
    };
    let (backend, endpoint, listening) = match start::<B>(&order) {
        Ok(started) => started,
        Err(failure) => return frame::write(&mut to_agent, &failure).await,
    };
    frame::write(&mut to_agent, &listening).await?;

    let (calls, answers) = (Outgoing::default(), Outgoing::default());
    let agent = Agent::new(calls.clone(), answers.clone());
    tokio::select! {
        Err(failure) = agent.read_answers(from_agent) => Err(failure),
        Err(failure) = calls.pump(to_agent) => Err(failure),
        outcome = serve(backend, &order, &endpoint, agent.clone(), answers) => outcome,
    }
}

fn agent_socket() -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

fn start<B: Backend>(order: &Serve) -> Result<(B, Endpoint, Listening), Failure> {
    let backend = B::open()?;
    let found = backend.devices().len();
    if found != order.devices as usize {
        return Err(FailureKind::NO_DEVICE.because(format_args!(
            "the worker finds {found} of the session's {} GPUs",
            order.devices
        )));
    }
    let [first, last] = order.ports;
    let bind = |port| UdpSocket::bind((order.host, port)).ok();
    let socket = (first..=last).find_map(bind).ok_or_else(|| {
        FailureKind::INTERNAL.because(format_args!("no UDP port from {first} to {last} is free"))
    })?;
    let internal = |error| FailureKind::INTERNAL.because(error);
    let identity = Identity::generate();
    let listening = Listening {
        port: socket.local_addr().map_err(internal)?.port(),
        fingerprint: identity.fingerprint(),
    };
    let endpoint = quic::listen(socket, &identity, Traffic::Data).map_err(internal)?;
    Ok((backend, endpoint, listening))
}

async fn serve<B: Backend>(
    backend: B,
    order: &Serve,
    endpoint: &Endpoint,
    agent: Agent,
    answers: Outgoing,
) -> Result<(), Failure> {
    let admitted = timeout(ADMISSION_TIME, admit(endpoint, order.secret)).await;
    let never_came = || FailureKind::UNREACHABLE.because("the client never connected");
    let admitted = admitted.ok().flatten().ok_or_else(never_came)?;
    endpoint.set_server_config(None);

    let client = Arc::new(Client::new(
        admitted.connection,
        answers.clone(),
        backend.output(),
    ));
    let listener = client.clone();
    abort::before(move || listener.before_abort()).map_err(|e| FailureKind::INTERNAL.because(e))?;
    let dispatcher = Dispatcher::new(backend, order, client.clone(), agent);
    client.spawn(|| dispatcher.run(admitted.hello, admitted.commands).map(drop));

    let client_left = async {
        tokio::select! {
            _ = answers.pump(admitted.answers) => (),
            _ = client.accept_uploads() => (),
        }
    };
    let failed = async {
        let failure = client.until_failed().await;
        tokio::time::sleep(FAREWELL_TIME).await;
        failure
    };
    tokio::select! {
        () = client_left => Ok(()),
        failure = failed => Err(failure),
    }
}

/// A connection whose first command showed the secret.
struct Admitted {
    connection: Connection,
    hello: Hello,
    commands: FrameReader<RecvStream>,
    answers: SendStream,
}

/// Waits for the client. Anyone else who connects is dropped, and does not keep it out.
async fn admit(endpoint: &Endpoint, secret: Secret) -> Option<Admitted> {
    let mut candidates = JoinSet::new();
    loop {
        tokio::select! {
            incoming = endpoint.accept(), if candidates.len() < MAX_CANDIDATES => {
                candidates.spawn(timeout(quic::CONNECT_TIMEOUT, examine(incoming?, secret)));
            }
            Some(verdict) = candidates.join_next() => {
                if let Ok(Ok(Ok(admitted))) = verdict {
                    return Some(admitted);
                }
            }
        }
    }
}

async fn examine(incoming: quinn::Incoming, secret: Secret) -> Result<Admitted, Failure> {
    let connection = incoming.await.map_err(lost)?;
    let (answers, commands) = connection.accept_bi().await.map_err(lost)?;
    let mut commands = FrameReader::new(commands);
    let first = commands.expect().await?;
    let hello: Hello = first.decode()?;
    if hello.secret != secret || first.number != Number(1) {
        return Err(FailureKind::DENIED.because("wrong secret"));
    }
    Ok(Admitted {
        connection,
        hello,
        commands,
        answers,
    })
}

/// The devices, with the libraries that a worker can load from inside its confinement.
fn survey(backend: &impl Backend) -> Devices {
    let (mut libraries, mut load_errors) = (Vec::new(), Vec::new());
    for library in Library::ALL {
        match backend.load_library(library) {
            Ok(()) => libraries.push(library.name().into()),
            Err(failure) => load_errors.push(failure.message),
        }
    }
    let mut devices = backend.devices().to_vec();
    for device in &mut devices {
        device.libraries.clone_from(&libraries);
    }
    Devices {
        devices,
        load_errors,
    }
}
