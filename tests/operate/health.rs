//! A node's own part in operating: its metrics, its GPUs' health, draining, and `doctor --node`.

use std::fs::{self, Permissions};
use std::net::UdpSocket;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use telewarp_tests::pool::{Pool, Server, User};
use telewarp_tests::{Finished, Running, eventually, is_alive, program, telewarp};
use tempfile::TempDir;

const TOKEN: &str = "for-the-metrics";

/// A pool of one node, whose GPUs can be made to fail.
struct Site {
    admin: User,
    node: Server,
    http: String,
    folder: TempDir,
    _scheduler: Server,
}

impl Site {
    fn start(gpus: u32, options: &[&str]) -> Self {
        let (mut pool, folder) = (Pool::init(), TempDir::new().unwrap());
        // Workers may run as another user.
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let (_scheduler, token) = (pool.scheduler(&["--in-memory"]), pool.keys().join("m"));
        fs::write(&token, format!("{TOKEN}\r\n")).unwrap();
        let mut command = pool.node_command("only");
        command.args(["--http=127.0.0.1:0", &format!("--emulate={gpus}")]);
        command.arg("--metrics-token-file").arg(token).args(options);
        command.env("TELEWARP_CACHE", folder.path().join("cache"));
        let node = Server::start(command.env("TELEWARP_EMULATOR_FAULTS", folder.path()));
        let address = || {
            let log = node.process.stderr();
            let (_, rest) = log.split_once("serving HTTP address=")?;
            Some(rest.split_once('\n')?.0.to_owned())
        };
        eventually("the node serves HTTP", || address().is_some());
        Self {
            admin: pool.admin(),
            http: address().unwrap(),
            node,
            folder,
            _scheduler,
        }
    }

    fn get(&self, path: &str, token: &str) -> String {
        crate::http::get(&self.http, path, Some(token))
    }

    /// The sum of a metric's series that have all of `labels`.
    fn sum(&self, metric: &str, labels: &[&str]) -> f64 {
        let (text, start) = (
            self.get("/metrics", TOKEN),
            format!("telewarp_node_{metric}{{"),
        );
        let lines = text.lines().filter(|line| line.starts_with(&start));
        let chosen = lines.filter(|line| labels.iter().all(|label| line.contains(label)));
        (chosen.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())).sum()
    }

    fn inject(&self, gpu: u32, condition: &str) {
        fs::write(self.folder.path().join(gpu.to_string()), condition).unwrap();
    }

    fn cordon(&self, gpu: usize) -> Value {
        self.admin.status()["nodes"][0]["gpus"][gpu]["cordon"].clone()
    }

    fn until_cordoned(&self, gpu: usize, reason: &str) {
        eventually("the GPU is cordoned", || !self.cordon(gpu).is_null());
        let (cordon, shown) = (self.cordon(gpu), self.admin.call(&["status"]));
        assert!(shown.success().contains(reason), "{}", shown.stdout);
        assert!(
            cordon["reason"].as_str().unwrap().contains(reason),
            "{cordon}"
        );
    }

    fn probe(&self, options: &[&str], arguments: &[&str]) -> Finished {
        Finished::from(self.admin.run(options, program::probe()).args(arguments))
    }
}

#[test]
fn metrics_follow_a_tenant_and_need_their_token() {
    let site = Site::start(1, &[]);
    assert!(site.get("/readyz", "").starts_with("HTTP/1.1 200"));
    assert!(site.get("/metrics", "guess").starts_with("HTTP/1.1 401"));
    let (team, own) = (site.admin.add_tenant("team", &[]), r#"tenant="team""#);
    for result in [r#"result="miss""#, r#"result="hit""#] {
        let mut program = team.hold(&["--memory", "1GiB"]);
        program.say("");
        assert_eq!(program.line(), "1");
        assert_eq!(site.sum("sessions", &[own, r#"gpu="0""#]), 1.0);
        assert_eq!(
            site.sum("memory_reserved_bytes", &[own]),
            f64::from(1 << 30)
        );
        assert!(site.sum("memory_used_bytes", &[own]) >= f64::from(1 << 20));
        assert_eq!(site.sum("cache_lookups_total", &[own, result]), 1.0);
        eventually("the worker has reported", || {
            let bytes = |way| site.sum("transferred_bytes_total", &[own, way]) > 0.0;
            site.sum("round_trips_total", &[own]) > 0.0 && bytes("sent") && bytes("received")
        });
        program.finish().success();
    }
    assert_eq!(site.sum("sessions", &[]), 0.0);
    assert_eq!(site.sum("failures_total", &[]), 0.0);
}

#[test]
fn a_reset_cordons_its_gpu_until_the_operator_lifts_that() {
    let site = Site::start(2, &[]);
    let mut program = site.admin.hold(&["--gpus", "2"]);
    site.inject(0, "reset");
    program.say("");
    program.finish().failure(&["the GPU was reset"]);
    site.until_cordoned(0, "GPU Hang");
    assert_eq!(site.sum("gpu_faults_total", &[r#"cause="reset""#]), 1.0);
    site.probe(&[], &["launches", "1"]).success();

    site.inject(0, "");
    eventually("it works again", || site.sum("gpu_healthy", &[]) == 2.0);
    assert!(!site.cordon(0).is_null() && site.cordon(1).is_null());
    // A heartbeat from before the recovery may still be on its way.
    eventually("the cordon stays lifted", || {
        site.admin.call(&["uncordon", "only"]);
        site.probe(&["--gpus", "2"], &["launches", "1"])
            .status
            .success()
    });
}

#[test]
fn a_hang_cordons_but_a_tenants_own_faults_do_not() {
    let site = Site::start(1, &["--check-interval=1s", "--check-time=4s"]);
    let fault = site.probe(&[], &["fault"]).stdout;
    assert!(fault.contains("ILLEGAL_ADDRESS"), "{fault}");
    assert_eq!(site.sum("failures_total", &[r#"cause="kernel""#]), 1.0);

    // As an endless kernel can, this keeps any check from ending, for longer than two may take.
    let spinning = Running::start(site.admin.run(&[], program::probe()).arg("spin"));
    assert_eq!(spinning.line(), "spinning");
    site.inject(0, "hang");
    std::thread::sleep(std::time::Duration::from_secs(11));
    assert_eq!(site.sum("gpu_faults_total", &[]), 0.0);

    spinning.signal(libc::SIGTERM);
    site.until_cordoned(0, "it hangs");
    assert!(site.get("/readyz", "").starts_with("HTTP/1.1 503"));
    assert!(site.get("/healthz", "").starts_with("HTTP/1.1 200"));
}

#[test]
fn sigterm_lets_sessions_finish_and_admits_no_more() {
    let site = Site::start(2, &[]);
    let mut program = site.admin.hold(&[]);
    site.node.process.signal(libc::SIGTERM);
    eventually("the pool knows", || {
        site.admin.status()["nodes"][0]["state"] == "draining"
    });
    site.probe(&[], &["init"]).failure(&["draining"]);
    assert!(site.get("/readyz", "").ends_with("draining\n"));
    program.say("");
    assert_eq!(program.finish().success(), "1\n");
    site.node.process.finish().success();
}

#[test]
fn a_drain_ends_at_its_time_or_at_a_second_signal() {
    let ways: [(&str, &[i32]); 3] = [
        ("--drain-time=1s", &[libc::SIGTERM]),
        ("--drain-time=1h", &[libc::SIGTERM, libc::SIGTERM]),
        ("--drain-time=1h", &[libc::SIGINT]),
    ];
    for (option, signals) in ways {
        let site = Site::start(1, &[option]);
        let (mut program, node) = (site.admin.hold(&[]), site.node.process);
        for &signal in signals {
            node.signal(signal);
            eventually("it has heard", || {
                node.stderr().contains("draining") || !is_alive(node.pid())
            });
        }
        node.finish().success();
        program.say("");
        assert!(program.line().starts_with("CUDA_ERROR_"));
    }
}

#[test]
fn the_doctor_lists_all_that_a_server_lacks_and_asks_none_of_it_of_a_client() {
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (address, mut command) = (taken.local_addr().unwrap(), telewarp());
    let bare = [("ROCM_PATH", "/absent"), ("TELEWARP_LLVM", "/absent")];
    command
        .envs(bare)
        .env("TELEWARP_NODE_LISTEN", address.to_string());
    command.args([
        "doctor",
        "--node",
        "--",
        &format!("--worker-ports={0}-{0}", address.port()),
    ]);
    let report = Finished::from(&mut command);
    report.failure(&["cannot be a node yet"]);
    for remedy in [
        "rocm-hip-runtime",
        "clang and lld",
        "with --listen",
        "with --worker-ports",
    ] {
        assert!(report.stdout.contains(remedy), "{}", report.stdout);
    }

    let site = Site::start(1, &[]);
    let client = Finished::from(site.admin.command(&["doctor"]).envs(bare));
    assert!(!client.success().contains("LLVM") && !client.stdout.contains("ROCm"));

    let mut command = site
        .admin
        .command(&["doctor", "--node", "--emulate=2", "--"]);
    command.args(["--listen=127.0.0.1:0", "--worker-ports=0"]);
    let report = Finished::from(command.env("TELEWARP_EMULATOR_FAULTS", site.folder.path()));
    assert_eq!(report.success().matches(" works").count(), 2);
    site.inject(1, "reset");
    let report = Finished::from(&mut command);
    report.failure(&["1 problem"]);
    assert!(
        report.stdout.contains("GPU 1         problem: "),
        "{}",
        report.stdout
    );
}
