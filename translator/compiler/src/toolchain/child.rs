//! Runs one tool in a child process that is capped in time and memory and dies with its parent.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use super::Limits;

/// How much of a tool's messages is kept. The rest is read and dropped.
const KEPT_OUTPUT_BYTES: usize = 16 << 10;

/// What a tool may need to start. Any other variable could change its output behind the cache's
/// back, as `CCC_OVERRIDE_OPTIONS` does.
const INHERITED: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];

pub(super) struct Finished {
    pub status: ExitStatus,
    /// Standard output and standard error together.
    pub output: String,
}

/// Returns `None` if time ran out.
pub(super) fn run(mut command: Command, limits: Limits) -> io::Result<Option<Finished>> {
    let (reader, writer) = io::pipe()?;
    let inherited = INHERITED.map(|name| Some((name, std::env::var_os(name)?)));
    command
        .env_clear()
        .envs(inherited.into_iter().flatten())
        .env("LLVM_DISABLE_SYMBOLIZATION", "1")
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        // Its own group: one signal ends a wrapper script and what that started, and a Ctrl-C that
        // the program handles does not cost it a kernel.
        .process_group(0);
    let parent = std::process::id();
    // SAFETY: `confine` makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(move || confine(parent, limits)) };
    let mut child = command.spawn()?;
    // The command holds the pipe's other end, which must close for the output to end.
    drop(command);
    let output = drain(reader, Instant::now() + limits.time);
    if !matches!(output, Ok(Some(_))) {
        // SAFETY: no memory is passed, and the group is still the child's: it is not yet reaped.
        unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
    }
    let status = child.wait()?;
    Ok(output?.map(|output| Finished { status, output }))
}

/// Runs in the child. The death signal is tied to the thread that forked, which waits in [`run`].
fn confine(parent: u32, limits: Limits) -> io::Result<()> {
    // SAFETY: this option takes a signal's number and no memory.
    if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) } != 0 {
        return Err(io::Error::last_os_error());
    }
    if std::os::unix::process::parent_id() != parent {
        return Err(io::ErrorKind::Interrupted.into());
    }
    for (resource, most) in [
        (libc::RLIMIT_AS, limits.memory_bytes),
        (libc::RLIMIT_CORE, 0),
    ] {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: both calls are given a live `rlimit`.
        let failed = unsafe {
            libc::getrlimit(resource, &mut limit) != 0 || {
                limit.rlim_cur = limit.rlim_cur.min(most);
                libc::setrlimit(resource, &limit) != 0
            }
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Reads to the end, or returns `None` at the deadline.
fn drain(mut reader: PipeReader, deadline: Instant) -> io::Result<Option<String>> {
    let (mut output, mut buffer) = (Vec::new(), [0; 4096]);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let mut pipe = libc::pollfd {
            fd: reader.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        let milliseconds = i32::try_from(left.as_millis() + 1).unwrap_or(i32::MAX);
        // SAFETY: `pipe` is one live `pollfd`.
        let read = match unsafe { libc::poll(&mut pipe, 1, milliseconds) } {
            0 => continue,
            1 => reader.read(&mut buffer),
            _ => Err(io::Error::last_os_error()),
        };
        match read {
            Ok(0) => return Ok(Some(String::from_utf8_lossy(&output).into_owned())),
            Ok(count) if output.len() < KEPT_OUTPUT_BYTES => output.extend(&buffer[..count]),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}
