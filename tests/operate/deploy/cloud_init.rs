//! The user data that joins a rented node.

use std::fs;
use std::process::Command;

use serde_json::Value;
use telewarp_tests::Finished;
use telewarp_tests::paths::tool;
use tempfile::NamedTempFile;

use super::helm::yaml;
use super::{read, systemd};

#[test]
fn the_user_data_writes_what_the_unit_reads() {
    let (text, manual) = (
        read("infra/cloud-init/node.yaml"),
        read("docs/deploying.md"),
    );
    assert!(text.starts_with("#cloud-config\n"));
    let blanks: Vec<_> = text.split('@').filter(|part| is_blank(part)).collect();
    assert_eq!(blanks.len(), 4);
    for blank in blanks {
        assert!(manual.contains(&format!("@{blank}@")), "{blank}");
    }

    let data = yaml(&text);
    let file = |path: &str| -> &Value {
        let mut files = data["write_files"].as_array().unwrap().iter();
        files.find(|file| file["path"] == path).expect(path)
    };
    let content = |path| file(path)["content"].as_str().unwrap();
    let node = systemd::launch("node", content("/etc/telewarp/node.env"));
    node.check_names();
    assert_eq!(file(node.setting("token-file"))["permissions"], "0600");

    let script = NamedTempFile::new().unwrap();
    fs::write(&script, content(data["runcmd"][0][0].as_str().unwrap())).unwrap();
    Finished::from(Command::new(tool("python/bin/shellcheck")).arg(script.path())).success();
}

fn is_blank(part: &str) -> bool {
    (part.chars()).all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}
