//! Traces, as a collector receives them, and logs.

mod collector;

use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use serde_json::Value;
use telewarp_tests::pool::{Pool, Server, User};
use telewarp_tests::program::{cc, named, probe};
use telewarp_tests::{Finished, eventually, telewarp};

use self::collector::{Collector, Span};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

/// A scheduler, a node and a tenant, each set up by `configure`.
struct Servers {
    pool: Pool,
    scheduler: Server,
    node: Server,
    user: User,
}

impl Servers {
    fn start(configure: impl Fn(&mut Command) -> &mut Command) -> Self {
        let pool = Pool::init();
        let mut command = telewarp();
        command.args([
            "scheduler",
            "--in-memory",
            "--listen",
            "127.0.0.1:0",
            "--keys",
        ]);
        let scheduler = Server::start(configure(command.arg(pool.keys())));
        let mut command = pool.node_command("node");
        command.env("TELEWARP_POOL", &scheduler.address);
        let node = Server::start(configure(command.args(["--emulate", "1"])));
        let mut admin = pool.admin();
        admin.pool.clone_from(&scheduler.address);
        let user = admin.add_tenant("team", &[]);
        Self {
            pool,
            scheduler,
            node,
            user,
        }
    }

    /// Stops both servers, and returns their logs.
    fn stop(self) -> String {
        let stop = |server: Server| {
            server.process.signal(libc::SIGINT);
            server.process.finish().stderr
        };
        [self.node, self.scheduler].map(stop).concat()
    }
}

/// `telewarp run` in a private pool, which exports to `endpoint`.
fn run(endpoint: &str) -> Command {
    let mut command = telewarp();
    command.env(ENDPOINT, endpoint).args(["run", "--"]);
    command
}

#[track_caller]
fn find<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    let found = spans.iter().find(|span| span.name == name);
    found.unwrap_or_else(|| panic!("there is no span `{name}` in {spans:#?}"))
}

#[test]
fn one_trace_follows_a_session_through_client_scheduler_and_node() {
    let collector = Collector::start();
    let servers = Servers::start(|command| command.env(ENDPOINT, &collector.endpoint));
    let mut command = servers.user.run(&[], cc(&named("traced.c"), &[]));
    command.env("TRACEPARENT", format!("00-{TRACE}-{CALLER}-01"));
    Finished::from(command.args(["1", "1"]).env(ENDPOINT, &collector.endpoint)).success();
    servers.stop();

    let spans = collector.spans();
    assert!(spans.iter().all(|span| span.trace == TRACE), "{spans:#?}");
    assert_eq!(find(&spans, "run").parent, CALLER);
    for (service, name, parent) in [
        ("client", "open session", "run"),
        ("scheduler", "place", "open session"),
        ("node", "claim", "open session"),
        ("client", "program", "run"),
        ("client", "attach", "program"),
        ("node", "worker", "program"),
        ("client", "load kernel", "program"),
        ("node", "translate", "worker"),
        ("client", "upload", "program"),
        ("client", "download", "program"),
        ("client", "wait", "program"),
    ] {
        let (span, parent) = (find(&spans, name), find(&spans, parent));
        assert_eq!(span.service, format!("telewarp-{service}"));
        assert_eq!(span.parent, parent.id, "{name}");
        assert!(
            parent.nanoseconds.contains(&span.nanoseconds.start),
            "{name}"
        );
    }
    let field = |name, key: &str| find(&spans, name).fields[key].as_str();
    assert_eq!(field("place", "session"), field("run", "session"));
    assert_eq!(field("load kernel", "kernel"), "add");
    assert_eq!(field("upload", "function"), "cuMemcpyHtoD");
    assert_eq!(field("upload", "bytes"), "1048576");
    assert_eq!(field("download", "bytes"), "1048576");
}

#[test]
fn a_program_that_is_killed_is_traced_over_grpc() {
    let collector = Collector::start();
    let mut command = run(&collector.endpoint);
    command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    command.env("OTEL_SERVICE_NAME", "training");
    // The signal goes to `telewarp`, where no thread of the exporter may take it.
    let script = r#""$0" init; echo $TRACEPARENT; kill $PPID; exec sleep 30"#;
    let finished = Finished::from(command.args(["sh", "-c", script]).arg(probe()));
    assert_eq!(finished.status.signal(), Some(libc::SIGTERM));

    let spans = collector.spans();
    let (run, Span { trace, id, .. }) = (find(&spans, "run"), find(&spans, "program"));
    assert_eq!(run.service, "training");
    assert!(run.failure.contains("SIGTERM"), "{run:?}");
    assert_eq!(&find(&spans, "attach").parent, id);
    assert_eq!(
        finished.stdout,
        format!("CUDA_SUCCESS\n00-{trace}-{id}-01\n")
    );
}

#[test]
fn launches_make_no_spans() {
    let spans_of = |launches| {
        let collector = Collector::start();
        Finished::from(
            run(&collector.endpoint)
                .arg(probe())
                .args(["launches", launches]),
        )
        .success();
        let spans = collector.spans();
        assert_eq!(find(&spans, "program").fields["dropped_spans"], "0");
        spans.len()
    };
    // A full link may make the program wait a few times.
    assert!(spans_of("2000") < spans_of("1") + 20);
}

#[test]
fn a_trace_that_the_caller_does_not_sample_is_not_exported() {
    let collector = Collector::start();
    let mut command = run(&collector.endpoint);
    command.env("TRACEPARENT", format!("00-{TRACE}-{CALLER}-00"));
    Finished::from(command.arg(probe()).arg("init")).success();
    assert_eq!(collector.spans().len(), 0);
}

#[test]
fn a_collector_that_is_absent_or_silent_does_not_stop_a_program() {
    // The kernel accepts connections to it, and nothing ever answers them.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let absent = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
    for address in [silent.local_addr().unwrap(), absent.unwrap()] {
        for protocol in ["http/protobuf", "grpc"] {
            let mut command = run(&format!("http://{address}"));
            command.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
            // A run that waited for this would outlast the test's patience.
            command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
            let finished = Finished::from(command.arg(probe()).args(["launches", "3"]));
            assert_eq!(finished.success(), "3\n");
        }
    }
}

#[test]
fn wrong_settings_turn_traces_off_with_a_note() {
    let finished = Finished::from(run("127.0.0.1:1").arg(probe()).arg("init"));
    assert_eq!(finished.success(), "CUDA_SUCCESS\n");
    assert!(
        finished
            .stderr
            .contains("traces are off: the OTLP endpoint must start with http://")
    );
}

#[test]
fn json_logs_and_spans_keep_names_as_text_and_hold_no_secret() {
    const HEADER_SECRET: &str = "c0llect0r-key";
    const NAME: &str = "=a\"b\n{\"level\":\"ERROR\"}\x1b[2J\u{202e}";
    let collector = Collector::start();
    let talkative = |command: &mut Command| {
        command.env("TELEWARP_LOG", "trace");
        command.env("TELEWARP_LOG_FORMAT", "json");
        command.env("OTEL_EXPORTER_OTLP_HEADERS", format!("key={HEADER_SECRET}"));
        command.env(ENDPOINT, &collector.endpoint);
    };
    let servers = Servers::start(|command| {
        talkative(command);
        command
    });
    let log_of = |user: &User, program: &str| {
        let mut command = user.run(&[], program);
        talkative(&mut command);
        Finished::from(command.args(["launches", "1"])).stderr
    };
    let (user, mut stranger) = (servers.user.clone(), servers.user.clone());
    stranger.token = servers.pool.joiner().token;
    let probe = probe().display().to_string();
    let mut log = log_of(&user, &probe) + &log_of(&stranger, &probe) + &log_of(&user, NAME);
    let tokens = [user.token, stranger.token, servers.pool.admin().token];
    log += &servers.stop();

    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let lines = log.lines().filter(|line| !line.starts_with("telewarp: "));
    let events: Vec<Value> = lines.map(parse).collect();
    let says = |words: &str| {
        let mut messages = events.iter().filter_map(|event| event["message"].as_str());
        messages.any(|message| message.contains(words))
    };
    assert!(
        says("denied") && says(&format!("cannot run {NAME}")),
        "{log}"
    );
    assert!(!log.contains(['\x1b', '\u{202e}']));

    eventually("the name arrives", || {
        let has_name = |span: &Span| span.fields.values().any(|value| value == NAME);
        collector.spans().iter().any(has_name)
    });
    let all = format!("{log}{:?}", collector.spans());
    // A token's end is secret, while its start names the pool.
    let secrets = tokens.iter().map(|token| &token[token.len() - 24..]);
    for secret in secrets.chain([HEADER_SECRET]) {
        assert!(!all.contains(secret), "{secret} is in {all}");
    }
}
