//! What the agent and a job's keeper agree on. Both come from one build.
//!
//! The keeper gets a [`Plan`] as its argument and the workers' environment as its own, and prints
//! a [`Report`] as one line. After that, each byte on its standard input brings three descriptors
//! for a new worker: its standard input, its standard error, and its *line*. On the line the worker
//! first says one byte, which tells the agent its process id, and the keeper later says its wait
//! status. Closing the line kills the worker, and closing the standard input ends the job.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What a job's workers may reach, besides the system's libraries.
#[derive(Serialize, Deserialize, Clone, Debug, Default)]
pub struct Plan {
    /// The workers' executable.
    pub program: PathBuf,
    /// The folders that they load libraries from, in order.
    pub libraries: Vec<PathBuf>,
    /// Other folders that they may read, where those exist.
    pub readable: Vec<PathBuf>,
    /// The device files that they may use.
    pub devices: Vec<PathBuf>,
    /// Variables that name a file to append to. Workers get it open, as `/dev/fd/N`.
    pub logs: Vec<String>,
    /// Whether the job gets namespaces of its own. If it cannot, it does not start.
    pub namespaces: bool,
}

/// What the keeper could not enforce, or why it could not start.
pub type Report = Result<Vec<Gap>, String>;

/// A guard that a machine does not offer.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Namespaces,
    User,
    Files,
    Scopes,
    SystemCalls,
    DeviceMemory,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => {
                "without namespaces they see every process and GPU, and have no /dev/shm (run the \
                 agent with CAP_SYS_ADMIN, or as a user who may make user namespaces)"
            }
            Self::User => "they run as root, as there is no other user to become",
            Self::Files => "without Landlock they reach any file that their user can",
            Self::Scopes => {
                "without Landlock's scopes (Linux 6.12) they reach other jobs' abstract sockets"
            }
            Self::SystemCalls => "without seccomp they can make any system call",
            Self::DeviceMemory => {
                "their real use of device memory goes unchecked (run the agent in the host's PID \
                 namespace)"
            }
        })
    }
}
