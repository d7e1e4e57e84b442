//! The packages, installed with their usual tools and used by someone who has nothing else.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use telewarp_tests::Finished;
use telewarp_tests::paths::{kept, source, tool};
use telewarp_tests::pool::Up;
use telewarp_tests::program::{Toolkit, named, nvcc};
use telewarp_tests::stranger::Stranger;

/// The tarball, the .deb and the wheel, made as `make dist` makes them.
static PACKAGES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut python = Command::new(tool("python/bin/python"));
    python.env("PYTHONPATH", source("infra"));
    let made = output(python.args(["-B", "-m", "package"]).arg(kept("packages")));
    made.lines().map(PathBuf::from).collect()
});

fn package(extension: &str) -> &'static Path {
    let has_it = |path: &&PathBuf| path.extension().is_some_and(|own| own == extension);
    PACKAGES.iter().find(has_it).unwrap()
}

#[track_caller]
fn output(command: &mut Command) -> String {
    Finished::from(command).success().into()
}

/// A package that is installed under `prefix`.
struct Installed {
    user: Stranger,
    prefix: PathBuf,
}

impl Installed {
    fn tarball() -> Self {
        let user = Stranger::default();
        let tarball = user.give(package("gz"));
        output(user.command("tar").arg("-xf").arg(tarball));
        let folder = format!("telewarp-{}", env!("CARGO_PKG_VERSION"));
        let prefix = user.home().join(folder);
        Self { user, prefix }
    }

    /// `what` is a wheel or a URL. A build takes longer than tests are otherwise patient for.
    fn by_pip(what: impl AsRef<OsStr>) -> Self {
        let user = Stranger::default();
        let prefix = user.home().join("venv");
        let mut venv = Command::new(tool("python/bin/python"));
        output(venv.args(["-m", "venv", "--without-pip"]).arg(&prefix));
        let mut pip = Command::new(tool("python/bin/pip"));
        pip.arg("--python").arg(prefix.join("bin/python"));
        pip.args(["install", "--quiet", "--no-cache-dir"]).arg(what);
        assert!(pip.status().unwrap().success());
        Self { user, prefix }
    }

    fn telewarp(&self, arguments: &[&str]) -> Command {
        let mut command = self.user.command(self.prefix.join("bin/telewarp"));
        command.args(arguments);
        command
    }

    /// Runs first_light.cu through `telewarp`, which has the arguments that come before it.
    #[track_caller]
    fn first_light_passes(&self, telewarp: &mut Command) {
        let program = nvcc(Toolkit::Cuda13, &named("first_light.cu"), &[]);
        let said = output(telewarp.arg("--").arg(self.user.give(&program)));
        assert_eq!(said.lines().last(), Some("7 passed, 0 failed"));
    }

    /// With the package's own node and emulator.
    #[track_caller]
    fn first_light_passes_alone(&self) {
        let llvm = tool("llvm").canonicalize().unwrap();
        self.first_light_passes(self.telewarp(&["run"]).env("TELEWARP_LLVM", llvm));
    }

    /// What `find` prints of the files that pass `tests`.
    fn find(&self, tests: &[&str]) -> String {
        output(Command::new("find").arg(&self.prefix).args(tests))
    }
}

#[test]
fn a_stranger_is_not_root_and_sees_no_build() {
    let user = Stranger::default();
    assert_ne!(output(user.command("id").arg("-u")), "0\n");
    let built = source("target/dist/bin/telewarp");
    assert!(built.exists());
    Finished::from(user.command("ls").arg(built)).failure(&["telewarp"]);
}

#[test]
fn first_light_passes_from_the_tarball() {
    let installed = Installed::tarball();
    installed.first_light_passes_alone();
    assert_eq!(installed.find(&["-lname", "*/*"]), "");
}

#[test]
fn first_light_passes_from_the_deb_which_keeps_changed_settings() {
    let user = Stranger::default();
    let (deb, root) = (user.give(package("deb")), user.home().join("root"));
    let dpkg = |arguments: &[&str]| {
        let mut dpkg = user.command("dpkg");
        dpkg.args(["--log=/dev/null", "--root"]).arg(&root);
        // The root is empty: it has no libc, and no shell for the scripts.
        dpkg.arg("--force-not-root,depends,bad-path,script-chrootless");
        output(dpkg.args(arguments))
    };
    let database = root.join("var/lib/dpkg");
    output(user.command("mkdir").arg("-p").arg(database));
    let install = ["--install", deb.to_str().unwrap()];
    dpkg(&install);
    assert_eq!(dpkg(&["--verify", "telewarp"]), "");
    for service in ["scheduler", "node"] {
        let unit = format!("lib/systemd/system/telewarp-{service}.service");
        let unit = fs::read_to_string(root.join(unit)).unwrap();
        assert!(unit.contains("ExecStart=/usr/bin/telewarp "), "{unit}");
    }

    let settings = root.join("etc/telewarp/node.env");
    fs::write(&settings, "changed").unwrap();
    dpkg(&install);
    assert_eq!(fs::read_to_string(&settings).unwrap(), "changed");

    let prefix = root.join("usr");
    Installed { user, prefix }.first_light_passes_alone();
}

#[test]
fn first_light_passes_from_the_wheel() {
    Installed::by_pip(package("whl")).first_light_passes_alone();
}

#[test]
#[ignore = "it builds everything anew; `make test-install` runs it"]
fn first_light_passes_from_a_git_url() {
    let mut installed = Installed::by_pip(format!("git+file://{}", source("").display()));
    // pip has removed its own build folder.
    if let Some(elsewhere) = std::env::var_os("CARGO_TARGET_DIR") {
        installed.user.hide(elsewhere.as_ref());
    }
    installed.first_light_passes_alone();
}

#[test]
fn the_wheels_unversioned_names_lead_to_the_same_libraries() {
    let installed = Installed::by_pip(package("whl"));
    let shims = installed.prefix.join("lib/telewarp/lib");
    let program = installed.user.home().join("unversioned");
    let mut cc = Command::new("cc");
    cc.arg(named("unversioned.c")).arg("-o").arg(&program);
    cc.arg("-I").arg(tool("cuda13/include"));
    output(cc.arg("-L").arg(&shims).args(["-lcuda", "-ldl"]));
    for (symbol, name, version) in [
        ("cuInit", "libcuda.so", 1),
        ("cublasCreate_v2", "libcublas.so", 13),
        ("nvmlInit_v2", "libnvidia-ml.so", 1),
        ("ncclGetVersion", "libnccl.so", 2),
    ] {
        let real = &format!("{name}.{version}");
        for names in [[name, real], [real, name]] {
            let mut command = installed.user.command(&program);
            command.env("LD_LIBRARY_PATH", &shims);
            command.env("LD_AUDIT", shims.join("telewarp/libtelewarp_audit.so"));
            let found = output(command.arg(symbol).args(names));
            assert_eq!(Path::new(found.trim_end()), shims.join(real));
        }
    }
}

#[test]
fn a_client_of_a_pool_needs_no_llvm_or_rocm() {
    let mut installed = Installed::tarball();
    let in_usr = fs::read_dir("/usr/lib").unwrap().flatten();
    let debians = in_usr.filter(|entry| entry.file_name().to_string_lossy().starts_with("llvm"));
    for folder in (debians.map(|entry| entry.path())).chain([tool("llvm"), "/opt/rocm".into()]) {
        installed.user.hide(&folder);
    }
    let bare = |arguments: &[&str]| {
        let mut command = installed.telewarp(arguments);
        command.env("PATH", "/nowhere");
        command
    };
    let ptx = installed.user.home().join("empty.ptx");
    let text = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }\n";
    fs::write(&ptx, text).unwrap();
    Finished::from(bare(&["translate"]).arg(ptx)).failure(&["LLVM"]);

    let pool = Up::start(1, 1);
    let mut run = bare(&["run"]);
    run.env("TELEWARP_POOL", &pool.admin.pool);
    installed.first_light_passes(run.env("TELEWARP_TOKEN", &pool.admin.token));
}

/// A build on a newer glibc may ask for that one's symbols, and its packages then say so.
#[test]
fn the_packages_load_with_the_glibc_that_they_name() {
    let version = |text: &str| -> u32 {
        let minor = text.split(|c: char| !c.is_ascii_digit()).next();
        minor.unwrap().parse().unwrap()
    };
    let after = |text: &str, start: &str| version(text.split_once(start).unwrap().1);
    let named = after(package("whl").to_str().unwrap(), "manylinux_2_");
    let mut deb = Command::new("dpkg-deb");
    let depends = output(deb.arg("--field").arg(package("deb")).arg("Depends"));
    assert_eq!(after(&depends, "libc6 (>= 2."), named);
    let own = output(Command::new("getconf").arg("GNU_LIBC_VERSION"));
    let own = after(&own, "glibc 2.");
    if own > 36 {
        return assert!((34..=own).contains(&named), "{named}");
    }
    assert_eq!(named, 34);

    let installed = Installed::tarball();
    let glibc = tool("glibc/x86_64-conda-linux-gnu/sysroot/lib64");
    let shims = installed.prefix.join("lib/telewarp/lib");
    let search = [&glibc, &tool("glibc/lib"), &shims.join("telewarp/emulator")];
    let search = std::env::join_paths(search).unwrap();
    let binaries = installed.find(&["-type", "f", "-not", "-path", "*/share/*"]);
    assert!(binaries.contains("worker-amd"), "{binaries}");
    for binary in binaries.lines() {
        // What `ldd -r` does: it binds every symbol, and runs nothing.
        let mut loader = Command::new(glibc.join("ld-linux-x86-64.so.2"));
        loader.envs(["LD_TRACE_LOADED_OBJECTS", "LD_BIND_NOW", "LD_WARN"].map(|name| (name, "1")));
        let loaded = Finished::from(loader.arg("--library-path").arg(&search).arg(binary));
        let said = format!("{}{}", loaded.success(), loaded.stderr);
        assert!(said.contains("sysroot/lib64/libc.so.6"), "{said}");
        let is_whole = !said.contains("not found") && !said.contains("undefined symbol");
        assert!(is_whole, "{binary}:\n{said}");
    }
}

#[test]
fn completions_man_pages_and_notices_come_with_it() {
    let installed = Installed::tarball();
    let file = |name: &str| installed.prefix.join("share").join(name);
    let script = r#". "$0"; COMP_WORDS=(telewarp run --gpu); COMP_CWORD=2
        _telewarp telewarp --gpu run; printf '%s\n' "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script]);
    let offered = output(bash.arg(file("bash-completion/completions/telewarp")));
    assert!(offered.lines().any(|word| word == "--gpus"), "{offered}");

    for (name, expected) in [
        ("zsh/site-functions/_telewarp", "#compdef telewarp"),
        ("fish/vendor_completions.d/telewarp.fish", "-l worker-ports"),
        ("man/man1/telewarp.1.gz", r"telewarp\-run(1)"),
        ("man/man1/telewarp-run.1.gz", r"\-\-gpus"),
        ("man/man1/telewarp-tenant-add.1.gz", ".SH SYNOPSIS"),
        ("doc/telewarp/LICENSE-MIT", "Permission is hereby granted"),
        ("doc/telewarp/THIRD-PARTY-NOTICES", "\nquinn 0."),
        ("doc/telewarp/THIRD-PARTY-NOTICES", "The quinn Developers"),
    ] {
        let text = output(Command::new("gzip").arg("-cdf").arg(file(name)));
        assert!(text.contains(expected), "{expected:?} is not in {name}");
    }
}
