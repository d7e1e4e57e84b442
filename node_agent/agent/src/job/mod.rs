//! A job: the confined place where one session's workers run.
//!
//! A small process, the keeper, confines itself once and then starts each worker, so that they all
//! share its namespaces and its Landlock domain. It ends them when the agent lets go or dies.

mod plan;

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream as StdStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

pub use self::plan::{Gap, Plan, Report};

/// A running job. Dropping it kills its workers.
pub struct Job {
    keeper: Child,
    orders: StdStream,
    gaps: Vec<Gap>,
}

impl Job {
    /// Has the executable `keeper` set up a job whose workers get exactly `environment`.
    pub async fn start(
        keeper: &Path,
        plan: &Plan,
        environment: Vec<(OsString, OsString)>,
    ) -> io::Result<Self> {
        let (orders, theirs) = StdStream::pair()?;
        let mut keeper = Command::new(keeper)
            .arg(serde_json::to_string(plan)?)
            .env_clear()
            .envs(environment)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // The terminal's signals are for the program, which may want its GPU a little longer.
            .process_group(0)
            .spawn()?;
        let mut line = String::new();
        let output = keeper.stdout.take().expect("it was piped above");
        BufReader::new(output).read_line(&mut line).await?;
        let report: Report = serde_json::from_str(&line)
            .unwrap_or_else(|_| Err("it ended before it was ready".into()));
        Ok(Self {
            gaps: report.map_err(io::Error::other)?,
            keeper,
            orders,
        })
    }

    /// The guards that this job goes without.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// Starts a worker with this standard input and standard error.
    pub async fn spawn(&self, input: OwnedFd, errors: OwnedFd) -> io::Result<Process> {
        let (line, theirs) = StdStream::pair()?;
        setsockopt(&line, sockopt::PassCred, &true)?;
        line.set_nonblocking(true)?;
        let line = UnixStream::from_std(line)?;
        let files = [input, errors, theirs.into()];
        sendmsg::<()>(
            self.orders.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &[ControlMessage::ScmRights(
                &files.each_ref().map(AsRawFd::as_raw_fd),
            )],
            MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        drop(files);
        let id = line.async_io(Interest::READABLE, || sender(&line)).await?;
        Ok(Process {
            id,
            line,
            status: Vec::new(),
        })
    }

    /// Kills the workers, and returns when nothing of the job is left.
    pub async fn end(mut self) {
        drop(self.orders);
        drop(self.keeper.wait().await);
    }
}

/// Who sent the next byte. The kernel gives the id as it is outside the job's PID namespace.
fn sender(line: &UnixStream) -> io::Result<u32> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!(UnixCredentials));
    let mut data = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::empty();
    let message = recvmsg::<()>(line.as_raw_fd(), &mut data, Some(&mut space), flags)?;
    match message.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmCredentials(who)) if message.bytes > 0 => Ok(who.pid() as u32),
        _ => Err(io::Error::other("its job can start no more processes")),
    }
}

/// A process of a job. Dropping it kills the process.
pub struct Process {
    id: u32,
    line: UnixStream,
    status: Vec<u8>,
}

impl Process {
    /// Its id in the agent's PID namespace.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Waits until it has been reaped. There is no status if it never ran, or its keeper died.
    pub async fn wait(&mut self) -> Option<ExitStatus> {
        drop(self.line.read_to_end(&mut self.status).await);
        let status = i32::from_ne_bytes(*self.status.first_chunk()?);
        Some(ExitStatus::from_raw(status))
    }

    /// Kills it, and waits until it has been reaped.
    pub async fn kill(&mut self) -> Option<ExitStatus> {
        drop(self.line.shutdown().await);
        self.wait().await
    }
}
