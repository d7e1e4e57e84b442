//! The Helm chart.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use telewarp_tests::Finished;
use telewarp_tests::paths::{source, tool};
use tempfile::TempDir;

use super::launch::{Launch, Site, strings};
use super::read;

const CHART: &str = "infra/helm/telewarp";

/// Runs `helm VERB` on a chart, with `values` in YAML or JSON.
fn helm(verb: &[&str], chart: &Path, values: &str) -> Finished {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("values"), values).unwrap();
    let mut command = Command::new(tool("helm/bin/helm"));
    command.env_clear().env("HOME", home.path());
    command.args(verb).arg(chart).arg("--values");
    Finished::from(command.arg(home.path().join("values")))
}

/// Parses a YAML mapping, by having Helm print it as JSON.
pub fn yaml(text: &str) -> Value {
    let chart = TempDir::new().unwrap();
    let manifest = json!({"apiVersion": "v2", "name": "json", "version": "1.0.0"});
    fs::write(chart.path().join("Chart.yaml"), manifest.to_string()).unwrap();
    fs::create_dir(chart.path().join("templates")).unwrap();
    let template = r#"{"parsed": {{ toJson .Values }} }"#;
    fs::write(chart.path().join("templates/all.yaml"), template).unwrap();
    let printed = helm(&["template"], chart.path(), text);
    let line = printed.success().lines().find(|line| line.starts_with('{'));
    serde_json::from_str::<Value>(line.unwrap()).unwrap()["parsed"].take()
}

/// The pods of the schedulers, the nodes and the example job.
fn pods(mut values: Value) -> [Value; 3] {
    values["image"] = json!({"registry": "registry.example.com"});
    values["job"] = json!({"enabled": true});
    helm(&["lint", "--strict"], &source(CHART), &values.to_string()).success();
    let rendered = helm(&["template", "pool"], &source(CHART), &values.to_string());
    ["Deployment", "DaemonSet", "Job"].map(|kind| {
        let mut objects = rendered.success().split("\n---\n");
        let object = objects.find(|object| object.contains(&format!("\nkind: {kind}\n")));
        yaml(object.unwrap())["spec"]["template"]["spec"].take()
    })
}

fn each(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn launch(pod: &Value) -> Launch {
    let container = &pod["containers"][0];
    let variable = |variable: &Value| {
        let value = variable["value"].as_str().unwrap_or("from-kubernetes");
        (text(&variable["name"]).into(), value.into())
    };
    Launch {
        arguments: strings(&container["args"]),
        environment: each(&container["env"]).map(variable).collect(),
    }
}

#[test]
fn the_chart_has_the_products_version() {
    let chart = yaml(&read(&format!("{CHART}/Chart.yaml")));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn every_value_gives_real_settings_and_mounted_files() {
    let label = "a: \"b\" #c";
    let pods = pods(json!({
        "metricsSecret": "metrics",
        "otlpEndpoint": "http://collector:4318",
        "etcd": {"endpoints": ["https://a:2379", "https://b:2379"], "tlsSecret": "etcd"},
        "scheduler": {"replicas": 3},
        "node": {"labels": {"note": label}, "emulate": 2, "drainSeconds": 3_600_000},
    }));
    for pod in &pods {
        let launch = launch(pod);
        launch.check_names();
        let mounts = || each(&pod["containers"][0]["volumeMounts"]);
        assert!(mounts().all(|mount| each(&pod["volumes"]).any(|v| v["name"] == mount["name"])));
        for (_, path) in launch.arguments.iter().filter_map(|a| a.split_once("=/")) {
            let holds = |mount: &Value| path.starts_with(&text(&mount["mountPath"])[1..]);
            assert!(mounts().any(holds), "nothing is mounted at /{path}");
        }
    }
    let [scheduler, node, _] = &pods;
    assert_eq!(each(&scheduler["containers"]).count(), 1);
    assert_eq!(launch(node).setting("label"), format!("note={label}"));
    assert_eq!(launch(node).setting("drain-time"), "3600000s");
    assert_eq!(node["terminationGracePeriodSeconds"], 3_600_060);
}

#[test]
fn values_that_cannot_work_are_refused() {
    let refused = |values: &str, why| {
        helm(&["template"], &source(CHART), values).failure(&[why]);
    };
    refused("{}", "set image.registry");
    let replicas = "{image: {registry: r}, scheduler: {replicas: 2}}";
    refused(replicas, "set etcd.endpoints");
}

#[test]
fn the_pods_commands_serve_a_team() {
    let ([scheduler, node, _], site) = (pods(json!({})), Site::new());
    for pod in [&scheduler, &node] {
        for mount in each(&pod["containers"][0]["volumeMounts"]) {
            let volume = each(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]);
            for item in each(&volume.unwrap()["secret"]["items"]) {
                let path = format!("{}/{}", text(&mount["mountPath"]), text(&item["path"]));
                site.give(text(&item["key"]), &path);
            }
        }
    }
    site.serves_a_team(&launch(&scheduler), &launch(&node), |command| command);
}
