//! The Compose file, and the Dockerfile that it builds from.

use std::fs;
use std::process::Command;

use serde_json::Value;
use telewarp_tests::Finished;
use telewarp_tests::paths::{installed, source, tool};

use super::launch::{Launch, Site, strings};
use super::read;

/// The services of every profile, as Compose understands them.
fn services() -> Value {
    let mut command = Command::new(tool("compose/bin/docker-compose"));
    command
        .arg("--file")
        .arg(source("infra/compose/compose.yaml"));
    let finished = Finished::from(command.args(["--profile=*", "config", "--format=json"]));
    serde_json::from_str::<Value>(finished.success()).unwrap()["services"].take()
}

fn launch(service: &Value) -> Launch {
    Launch {
        arguments: strings(&service["command"]),
        environment: serde_json::from_value(service["environment"].clone()).unwrap(),
    }
}

#[test]
fn every_service_has_a_stage_and_real_settings() {
    let services = services();
    for name in ["scheduler", "node", "emulated-node", "client"] {
        let (service, build) = (&services[name], &services[name]["build"]);
        launch(service).check_names();
        let dockerfile = read(build["dockerfile"].as_str().unwrap());
        let stage = format!(" AS {}\n", build["target"].as_str().unwrap());
        assert!(dockerfile.contains(&stage), "there is no{stage}");
    }
}

#[test]
fn the_images_are_built_by_the_workspaces_rust() {
    let version = env!("CARGO_PKG_RUST_VERSION");
    assert!(read("infra/docker/Dockerfile").contains(&format!("FROM rust:{version}-")));
}

#[test]
fn the_services_commands_serve_a_team() {
    let (services, site) = (services(), Site::new());
    let keys = &services["keys"];
    let folder = site.path(keys["working_dir"].as_str().unwrap());
    let make_keys = || {
        let words = [strings(&keys["entrypoint"]), strings(&keys["command"])].concat();
        let mut command = Command::new(&words[0]);
        let path = format!("{}:/usr/bin:/bin", installed("bin").display());
        command.args(&words[1..]).env("PATH", path);
        Finished::from(command.current_dir(&folder)).success();
        fs::read(folder.join("keys/admin.token")).unwrap()
    };
    for volume in keys["volumes"].as_array().unwrap() {
        fs::create_dir_all(site.path(volume["target"].as_str().unwrap())).unwrap();
    }
    let admin = make_keys();
    assert_eq!(make_keys(), admin, "a second start keeps the keys");
    fs::write(site.pool.keys().join("admin.token"), admin).unwrap();
    let [scheduler, node] = ["scheduler", "emulated-node"].map(|name| launch(&services[name]));
    site.serves_a_team(&scheduler, &node, |command| command);
}
