//! `examples/data_parallel.cu` on four GPUs over two nodes, launched as the manual shows.

use std::path::PathBuf;

use telewarp_tests::paths::{source, tool};
use telewarp_tests::pool::Up;
use telewarp_tests::program::{Toolkit, nvcc};
use telewarp_tests::{Finished, Running};
use tempfile::TempDir;

fn example() -> PathBuf {
    let headers = format!("-I{}", tool("nccl/include").display());
    let library = format!("-L{}", tool("nccl/lib").display());
    let file = source("examples/data_parallel.cu");
    // NVIDIA's library, which is never loaded, may want a newer libstdc++ than the system has.
    let lenient = "-Xlinker=--allow-shlib-undefined";
    nvcc(
        Toolkit::Cuda13,
        &file,
        &[&headers, &library, "-lnccl", lenient],
    )
}

#[track_caller]
fn assert_four_ranks_match(output: &str) {
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines.len(), 4, "{output}");
    for (rank, line) in lines.iter().enumerate() {
        assert!(line.starts_with(&format!("rank {rank}:")), "{output}");
        assert!(line.ends_with("32 of 32 weights match the CPU"), "{output}");
    }
}

#[test]
fn one_process_drives_every_gpu() {
    let up = Up::start(2, 2);
    let finished = Finished::from(&mut up.admin.run(&["--gpus", "4"], example()));
    assert_four_ranks_match(finished.success());
}

#[test]
fn each_gpu_has_a_process() {
    let (up, folder) = (Up::start(2, 2), TempDir::new().unwrap());
    let script = r#"for i in 0 1 2 3; do CUDA_VISIBLE_DEVICES=$i "$0" id $i 4 & done; wait"#;
    let mut command = up.admin.run(&["--gpus", "4"], "sh");
    command.args(["-c", script]).arg(example());
    assert_four_ranks_match(Finished::from(command.current_dir(&folder)).success());
}

#[test]
fn two_clients_join_one_job() {
    let (up, folder) = (Up::start(2, 2), TempDir::new().unwrap());
    let script = r#"exec "$0" id $TELEWARP_MEMBER $TELEWARP_MEMBERS"#;
    let members = [(); 2].map(|()| {
        let options = ["--job", "train", "--members", "2", "--gpus", "2"];
        let mut command = up.admin.run(&options, "sh");
        command.args(["-c", script]).arg(example());
        Running::start(command.current_dir(&folder))
    });
    let outputs = members.map(|member| member.finish().success().to_owned());
    assert_four_ranks_match(&outputs.concat());
}
