//! Tenants that share a GPU, or a node's port, with one that misbehaves.

use std::fs;
use std::process::Command;

use serde_json::Value;
use telewarp_blas::CallRoutine;
use telewarp_protocol::command::{
    CallLibrary, CreateContext, Fill, Launch, MAPPING_GRANULE, MapMemory, Read, SynchronizeContext,
    SynchronizeStream, WaitEvent, Write,
};
use telewarp_protocol::control::{Attach, SessionAccess, WorkerContact};
use telewarp_protocol::frame::{self, FrameReader, MAX_PAYLOAD_BYTES, Payload};
use telewarp_protocol::handle::{Address, ContextId, EventId, KernelId, Number, StreamId};
use telewarp_protocol::link::{Client, Link};
use telewarp_protocol::quic::Dialer;
use telewarp_protocol::{Failure, FailureKind, command, rpc};
use telewarp_tests::pool::{Pool, Server, User};
use telewarp_tests::{Finished, Running, program};
use tempfile::TempDir;

const SHARE: [&str; 2] = ["--memory", "256M"];

const CONTEXT: ContextId = ContextId(1);
const STREAM: StreamId = StreamId(1);

/// Two tenants, and one node with one GPU, a fresh cache and a log of dispatches.
struct Shared {
    tenants: [User; 2],
    _servers: [Server; 2],
    folder: TempDir,
}

impl Shared {
    fn start() -> Self {
        let (mut pool, folder) = (Pool::init(), TempDir::new().unwrap());
        let scheduler = pool.scheduler(&["--in-memory"]);
        let mut node = pool.node_command("node");
        node.env("TELEWARP_CACHE", folder.path().join("cache"))
            .env("TELEWARP_EMULATOR_LOG", folder.path().join("log"));
        Self {
            _servers: [scheduler, Server::start(node.args(["--emulate", "1"]))],
            tenants: ["a", "b"].map(|name| pool.admin().add_tenant(name, &[])),
            folder,
        }
    }

    /// The second tenant's probe.
    fn probe(&self, options: &[&str], arguments: &[&str]) -> Command {
        let mut command = self.tenants[1].run(options, program::probe());
        command.args(arguments);
        command
    }

    /// A session of the second tenant, which lasts as long as the process.
    fn session(&self, options: &[&str]) -> (Running, SessionAccess) {
        let mut shell = self.tenants[1].run(options, "sh");
        let holder = Running::start(shell.args(["-c", "printenv TELEWARP_SESSION; exec cat"]));
        let access = frame::from_bytes(&hex::decode(holder.line()).unwrap()).unwrap();
        (holder, access)
    }
}

/// A `probe hold` of the first tenant, whose count must stay right.
struct Neighbour(Running, u32);

impl Neighbour {
    fn on(gpu: &Shared) -> Self {
        Self(gpu.tenants[0].hold(&SHARE), 0)
    }

    #[track_caller]
    fn goes_on(&mut self) {
        self.0.say("");
        self.1 += 1;
        assert_eq!(self.0.line(), self.1.to_string());
    }
}

#[test]
fn a_tenant_that_faults_spins_or_overallocates_leaves_its_neighbour_right() {
    let gpu = Shared::start();
    let mut neighbour = Neighbour::on(&gpu);
    let failing = [
        (&["fault"][..], "CUDA_ERROR_ILLEGAL_ADDRESS\n"),
        (&["hold", "257"], "CUDA_ERROR_OUT_OF_MEMORY\n"),
    ];
    for (arguments, error) in failing {
        let finished = Finished::from(&mut gpu.probe(&SHARE, arguments));
        assert_eq!(finished.stdout, error);
        neighbour.goes_on();
    }
    let spinner = Running::start(&mut gpu.probe(&SHARE, &["spin"]));
    assert_eq!(spinner.line(), "spinning");
    (0..20).for_each(|_| neighbour.goes_on());
}

#[test]
fn the_quota_covers_all_of_a_sessions_processes() {
    let script = r#"cat | "$0" hold 200 | { read -r _; "$0" free; "$0" hold 100; }"#;
    let mut shell = crate::run(&SHARE, "sh");
    let session = Running::start(shell.args(["-c", script]).arg(program::probe()));
    assert!((1..=56).contains(&session.line().parse::<u32>().unwrap()));
    assert_eq!(session.line(), "CUDA_ERROR_OUT_OF_MEMORY");
    session.finish();
}

#[test]
fn quarter_shares_run_on_disjoint_quarters_of_the_compute_units() {
    let (gpu, quarter) = (Shared::start(), ["--compute", "25"]);
    let wide = program::cc(&program::named("wide_grid.c"), &[]);
    let start = |tenant: &User, options| {
        let running = Running::start(&mut tenant.run(options, &wide));
        (running.line(), running)
    };
    let (all, whole) = start(&gpu.tenants[0], &[][..]);
    whole.finish().success();
    let shares = gpu.tenants.each_ref().map(|tenant| start(tenant, &quarter));
    assert_eq!([&all, &shares[0].0, &shares[1].0], ["8", "2", "2"]);

    let mask = |line: &str| {
        let entry: Value = serde_json::from_str(line).unwrap();
        u64::from_str_radix(&entry["compute_unit_mask"].as_str().unwrap()[2..], 16).unwrap()
    };
    let log = fs::read_to_string(gpu.folder.path().join("log")).unwrap();
    let masks: Vec<_> = log.lines().map(mask).collect();
    let counts: Vec<_> = masks.iter().map(|mask| mask.count_ones()).collect();
    assert_eq!((counts, masks[1] & masks[2]), (vec![8, 2, 2], 0));
}

#[test]
fn a_second_tenant_translates_for_itself() {
    let gpu = Shared::start();
    let file = gpu.folder.path().join("stats.json");
    let translated = |tenant: usize| {
        let options = ["--stats", file.to_str().unwrap()];
        let mut command = gpu.tenants[tenant].run(&options, program::probe());
        Finished::from(command.args(["launches", "1"])).success();
        let stats: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        stats["kernels_translated"].clone()
    };
    assert_eq!([0, 0, 1, 1].map(translated), [1, 0, 1, 0]);
}

/// A link with a context, and `bytes` mapped at the start of its range.
fn link(client: &Client, bytes: u64) -> (Link, Address) {
    let link = client.attach(0).unwrap();
    let address = link.addresses().start;
    let context = CreateContext {
        context: CONTEXT,
        device: 0,
        legacy_stream: STREAM,
    };
    link.send(&context).unwrap();
    let device = 0;
    link.call(&MapMemory {
        device,
        address,
        bytes,
    })
    .unwrap();
    (link, address)
}

#[test]
fn fresh_memory_reads_zero() {
    const BYTES: u64 = 4 << 30;
    let gpu = Shared::start();
    let (_holder, access) = gpu.session(&[]);
    let (link, start) = link(&Client::new(access).unwrap(), BYTES);
    for offset in [0, BYTES / 3, BYTES - 4096] {
        let read = Read {
            stream: STREAM,
            address: start.offset(offset),
            bytes: 4096,
        };
        assert_eq!(link.call(&read).unwrap().data, [0; 4096]);
    }
}

/// Sends a command on a new link, and returns why the link ended.
fn refusal<C: Payload>(client: &Client, command: impl Fn(Address) -> C) -> String {
    let (link, start) = link(client, MAPPING_GRANULE);
    link.send(&command(start)).unwrap();
    let outcome = link.call(&SynchronizeContext { context: CONTEXT });
    let failure = outcome.unwrap_err();
    assert_eq!(failure.kind, FailureKind::PROTOCOL, "{failure}");
    failure.message
}

#[test]
fn made_up_handles_and_stray_copies_end_only_their_own_link() {
    let gpu = Shared::start();
    let mut neighbour = Neighbour::on(&gpu);
    let (_holder, access) = gpu.session(&SHARE);
    let client = &Client::new(access).unwrap();
    let (sibling, _) = link(client, MAPPING_GRANULE);
    let stream = STREAM;
    let launch = |_| Launch {
        stream,
        kernel: KernelId(9),
        grid: [1; 3],
        block: [1; 3],
        dynamic_shared_bytes: 0,
        cooperative: false,
        arguments: Vec::new(),
    };
    let write = |start: Address| Write {
        stream,
        address: start.offset(MAPPING_GRANULE - 1),
        data: vec![0; 2],
    };
    let fill = |address| Fill {
        stream,
        address,
        value: 0,
        element_bytes: 1,
        row_elements: 1,
        pitch: u64::MAX,
        rows: 2,
    };
    let (event, made_up) = (EventId(9), StreamId(9));
    for (message, cause) in [
        (
            refusal(client, |_| SynchronizeStream { stream: made_up }),
            "stream 0x9",
        ),
        (
            refusal(client, |_| WaitEvent { stream, event }),
            "event 0x9",
        ),
        (refusal(client, launch), "kernel 0x9"),
        (refusal(client, write), "leaves its memory"),
        (refusal(client, fill), "leaves its memory"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
    sibling.call(&SynchronizeStream { stream }).unwrap();
    neighbour.goes_on();
}

#[test]
fn a_library_gets_only_valid_calls_on_mapped_memory() {
    const FLOATS: i64 = MAPPING_GRANULE as i64 / 4;
    let gpu = Shared::start();
    let (_holder, access) = gpu.session(&SHARE);
    let client = &Client::new(access).unwrap();
    let scale = |routine: &str, count, start: Address, trailer: &[u8]| {
        let call = CallRoutine {
            routine: routine.into(),
            is_wide: false,
            allows_atomics: false,
            words: vec![count, 0, start.0 as i64, 1],
            host_scalars: Some(vec![2f32.to_le_bytes().into()]),
        };
        CallLibrary {
            stream: STREAM,
            request: [&frame::to_bytes(&call), trailer].concat(),
        }
    };
    let outcome = |count| {
        let (link, start) = link(client, MAPPING_GRANULE);
        link.send(&scale("Sscal", count, start, &[])).unwrap();
        link.call(&SynchronizeContext { context: CONTEXT })
    };
    outcome(FLOATS).unwrap();
    let fault = outcome(FLOATS + 1).unwrap_err();
    assert_eq!(fault.kind, FailureKind::ILLEGAL_ADDRESS);
    assert!(fault.message.contains("Sscal's parameter 3"), "{fault}");
    assert!(refusal(client, |at| scale("Destroy", 1, at, &[])).contains("no known routine"));
    assert!(refusal(client, |at| scale("Sscal", 1, at, &[0])).contains("one whole message"));
}

/// Writes `bytes` to a new worker, after a proper hello, or else to the agent. Returns the failure
/// that comes back.
async fn answer_to(access: &SessionAccess, to_worker: bool, bytes: &[u8]) -> Failure {
    let (dialer, node) = (Dialer::default(), &access.nodes[0]);
    let agent = dialer
        .connect(&node.address, node.fingerprint)
        .await
        .unwrap();
    let attach = Attach {
        trace: None,
        session: access.session,
        secret: node.secret,
    };
    let (mut peer, mut out) = (agent.clone(), Vec::new());
    let mut attached = rpc::begin(&agent, &attach).await.unwrap();
    let contact: WorkerContact = attached.expect().await.unwrap().decode_reply().unwrap();
    if to_worker {
        let address = (agent.remote_address().ip(), contact.port).into();
        peer = dialer
            .connect_to(address, contact.fingerprint)
            .await
            .unwrap();
        let hello = command::Hello {
            secret: contact.secret,
            addresses: Address(1 << 45),
            bytes: MAPPING_GRANULE,
        };
        frame::encode(Number(1), &hello, &mut out);
    }
    out.extend(bytes);
    let (mut sender, receiver) = peer.open_bi().await.unwrap();
    sender.write_all(&out).await.unwrap();
    let mut answers = FrameReader::new(receiver);
    loop {
        if let Err(failure) = answers
            .expect()
            .await
            .unwrap()
            .decode_reply::<frame::Done>()
        {
            if to_worker {
                // The agent's second answer says that the worker has ended.
                assert!(attached.expect().await.unwrap().is::<Failure>());
            } else {
                peer.closed().await;
            }
            return failure;
        }
    }
}

#[tokio::test]
async fn malformed_messages_end_only_their_own_connection() {
    let gpu = Shared::start();
    let mut neighbour = Neighbour::on(&gpu);
    let (_holder, access) = gpu.session(&SHARE);
    let numbered = |number| {
        let mut bytes = Vec::new();
        let command = SynchronizeContext { context: CONTEXT };
        frame::encode(Number(number), &command, &mut bytes);
        bytes
    };
    let with_length = |length: usize| [&(length as u32).to_le_bytes(), &numbered(2)[4..]].concat();
    let cases = [
        numbered(7),
        with_length(MAX_PAYLOAD_BYTES + 1),
        with_length(1),
        (1..=255).collect(),
    ];
    for (bytes, to_worker) in cases.iter().flat_map(|case| [(case, true), (case, false)]) {
        let failure = answer_to(&access, to_worker, bytes).await;
        assert_eq!(failure.kind, FailureKind::PROTOCOL, "{failure}");
        neighbour.goes_on();
    }
}
