//! A real etcd cluster on loopback, in a temporary folder, whose members a test can kill.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::paths::tool;
use crate::{Finished, Running, eventually};

/// A cluster. Its members are killed, and its data removed, when this is dropped.
pub struct Etcd {
    members: Vec<Member>,
    options: EtcdSetup,
    folder: TempDir,
}

/// What a cluster has besides etcd's defaults.
#[derive(Clone, Default)]
pub struct EtcdSetup {
    /// Whether clients connect by TLS. The flags must then name the certificates.
    pub tls: bool,
    pub server_flags: Vec<String>,
    /// What `etcdctl` needs to get in.
    pub client_flags: Vec<String>,
}

struct Member {
    client_url: String,
    peer_url: String,
    process: Option<Running>,
}

impl Etcd {
    /// Starts a cluster, and waits until it works.
    pub fn start(members: usize) -> Self {
        Self::start_with(members, EtcdSetup::default())
    }

    pub fn start_with(members: usize, options: EtcdSetup) -> Self {
        let bind = |_| TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let listeners: Vec<_> = (0..2 * members).map(bind).collect();
        let address = |listener: &TcpListener| listener.local_addr().expect("it is bound");
        let scheme = if options.tls { "https" } else { "http" };
        let members = listeners.chunks(2).map(|pair| Member {
            client_url: format!("{scheme}://{}", address(&pair[0])),
            peer_url: format!("http://{}", address(&pair[1])),
            process: None,
        });
        let mut cluster = Self {
            members: members.collect(),
            options,
            folder: TempDir::new().expect("there is a temporary folder"),
        };
        drop(listeners);
        cluster.restart();
        cluster
    }

    /// Every member's URL for clients.
    pub fn endpoints(&self) -> Vec<String> {
        let members = self.members.iter();
        members.map(|member| member.client_url.clone()).collect()
    }

    /// Waits until one of the living members leads, and says which.
    pub fn leader(&self) -> usize {
        let leads = |index: &usize| {
            let status = self.control_at(*index, &["endpoint", "status"]).stdout;
            // The endpoint, its id, version and size, and then whether it leads.
            status.split(", ").nth(4) == Some("true")
        };
        let mut leader = None;
        eventually("etcd had a leader", || {
            leader = self.living().find(leads);
            leader.is_some()
        });
        leader.expect("it was found")
    }

    /// Kills a member, as a power cut would.
    pub fn kill(&mut self, member: usize) {
        self.members[member].process = None;
    }

    pub fn kill_all(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }

    /// Signals a living member: `SIGSTOP` leaves its connections open and unanswered.
    pub fn signal(&self, member: usize, signal: libc::c_int) {
        let process = self.members[member].process.as_ref();
        process.expect("the member is alive").signal(signal);
    }

    /// Kills every member, and starts a cluster with no data at the same addresses.
    pub fn wipe(&mut self) {
        self.kill_all();
        self.folder = TempDir::new().expect("there is a temporary folder");
        self.restart();
    }

    /// Starts the members that are dead, with their data, and waits until all of them serve.
    pub fn restart(&mut self) {
        for index in 0..self.members.len() {
            if self.members[index].process.is_none() {
                self.members[index].process = Some(Running::start(&mut self.command(index)));
            }
        }
        for index in self.living() {
            let process = self.members[index].process.as_ref().expect("it is living");
            eventually("etcd served", || {
                assert!(crate::is_alive(process.pid()), "{}", process.stderr());
                process.stderr().contains("serving ")
            });
        }
        self.leader();
    }

    /// Runs `etcdctl` on a living member, and returns its output. It must succeed.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) -> String {
        let member = self.living().next().expect("a member is alive");
        self.control_at(member, arguments).success().into()
    }

    fn control_at(&self, member: usize, arguments: &[&str]) -> Finished {
        let mut command = Command::new(tool("etcd/bin/etcdctl"));
        command.env_clear().args(&self.options.client_flags);
        command.args(["--endpoints", &self.members[member].client_url]);
        Finished::from(command.args(arguments))
    }

    fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|index| self.members[*index].process.is_some())
    }

    fn command(&self, index: usize) -> Command {
        let peers = self.members.iter().enumerate();
        let peers = peers.map(|(index, member)| format!("m{index}={}", member.peer_url));
        let (member, name) = (&self.members[index], format!("m{index}"));
        let mut command = Command::new(tool("etcd/bin/etcd"));
        command.env_clear().args(["--name", &name]);
        command.arg("--data-dir").arg(self.folder.path().join(name));
        command.args(["--initial-cluster", &peers.collect::<Vec<_>>().join(",")]);
        command.args(["--listen-peer-urls", &member.peer_url]);
        command.args(["--initial-advertise-peer-urls", &member.peer_url]);
        command.args(["--listen-client-urls", &member.client_url]);
        command.args(["--advertise-client-urls", &member.client_url]);
        command.args(&self.options.server_flags);
        command
    }
}
