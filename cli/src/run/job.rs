//! The options of `telewarp run` that join a job, and what its members are told.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use telewarp_protocol::environment::{MEMBER, MEMBERS};
use telewarp_protocol::job::{HolderId, JobRequest};
use telewarp_protocol::session::Session;

#[derive(clap::Args, Default)]
pub struct JobOptions {
    /// Start the job of this name, or join it, from any machine; its members share its GPUs
    #[arg(long, value_name = "NAME")]
    job: Option<String>,

    /// Divide the job among M members, each with --gpus GPUs of its own
    #[arg(long, value_name = "M", value_parser = clap::value_parser!(u32).range(1..))]
    members: Option<u32>,

    /// Which of the members to be, from 0 [default: the next, in order of arrival]
    #[arg(long, value_name = "I")]
    member: Option<u32>,
}

impl JobOptions {
    /// The job to ask for, if any. The pool checks the name and the numbers.
    pub fn request(&self, has_pool: bool) -> Result<Option<JobRequest>> {
        let (members, member) = (self.members, self.member);
        let Some(name) = self.job.clone() else {
            ensure!(
                members.or(member).is_none(),
                "--members and --member need --job, which names the job"
            );
            return Ok(None);
        };
        ensure!(
            has_pool,
            "--job needs a pool that all members can reach; set TELEWARP_POOL and \
             TELEWARP_TOKEN, or start one with `telewarp up`"
        );
        Ok(Some(JobRequest {
            name,
            holder: HolderId::random(),
            members,
            member,
        }))
    }

    /// The GPUs of the whole session, if the program is to see `gpus`.
    pub fn all_gpus(&self, gpus: u32) -> Result<u32> {
        let all = gpus.checked_mul(self.members.unwrap_or(1));
        all.context("--gpus times --members is more GPUs than any pool has")
    }
}

/// Tells a program which member it is, and hides what an enclosing job told this process.
pub fn introduce(command: &mut Command, session: &Session) {
    match session.member() {
        Some(member) => command
            .env(MEMBER, member.index.to_string())
            .env(MEMBERS, member.count.to_string()),
        None => command.env_remove(MEMBER).env_remove(MEMBERS),
    };
}
