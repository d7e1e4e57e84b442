//! Which `libamdhip64.so` workers load, and the environment that they load it in.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use telewarp_protocol::{Failure, FailureKind};
use tempfile::TempDir;

const LIBRARY: &str = "libamdhip64.so";

/// The names that ROCm 7 and 6 give the library where their development files are not installed.
const VERSIONED_LIBRARIES: [&str; 2] = ["libamdhip64.so.7", "libamdhip64.so.6"];

/// Where AMD's packages, Debian's and Fedora's put it.
const USUAL_FOLDERS: [&str; 3] = ["/opt/rocm/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64"];

/// A worker inherits only these settings: the agent's environment may hold secrets.
const INHERITED_PREFIXES: [&str; 6] = [
    "HSA_",
    "AMD_",
    "GPU_",
    "ROCM_",
    "TELEWARP_EMULATOR_",
    "RUST_BACKTRACE",
];

const VISIBLE_DEVICES: &str = "ROCR_VISIBLE_DEVICES";

/// An installation of HIP: ROCm's, or the emulator's.
#[derive(Debug)]
pub struct Runtime {
    folder: PathBuf,
    /// Holds the unversioned name that the worker asks for, if the installation lacks it.
    alias: Option<TempDir>,
    /// The devices that the operator limited the agent to.
    visible: Option<String>,
    settings: Vec<(&'static str, String)>,
}

impl Runtime {
    /// Finds ROCm: under `ROCM_PATH` if that is set, and else where it is usually installed.
    pub fn rocm() -> Result<Self, Failure> {
        match env::var_os("ROCM_PATH").filter(|prefix| !prefix.is_empty()) {
            Some(prefix) => Self::rocm_at(Path::new(&prefix)),
            None => {
                let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
                let named = env::split_paths(&search_path).filter(|path| path.is_absolute());
                Self::first_of(named.chain(USUAL_FOLDERS.map(PathBuf::from)).collect())
            }
        }
    }

    /// The ROCm that is installed under `prefix`.
    pub fn rocm_at(prefix: &Path) -> Result<Self, Failure> {
        Self::first_of(vec![prefix.join("lib"), prefix.join("lib64")])
    }

    /// The emulator in `folder`, with this many GPUs. `seed` makes their UUIDs its own.
    pub fn emulator(folder: PathBuf, gpus: u32, seed: &str) -> Self {
        Self {
            folder,
            alias: None,
            visible: None,
            settings: vec![
                ("TELEWARP_EMULATOR_GPUS", gpus.to_string()),
                ("TELEWARP_EMULATOR_SEED", seed.to_owned()),
            ],
        }
    }

    /// The folder that the library is in.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn first_of(folders: Vec<PathBuf>) -> Result<Self, Failure> {
        let names = [LIBRARY].into_iter().chain(VERSIONED_LIBRARIES);
        let in_folder = |folder: &PathBuf| {
            let name = names.clone().find(|name| folder.join(name).exists())?;
            Some((std::path::absolute(folder).ok()?, name))
        };
        let Some((folder, name)) = folders.iter().find_map(in_folder) else {
            let folders: Vec<_> = folders.iter().map(|f| f.display().to_string()).collect();
            return Err(FailureKind::NO_DEVICE.because(format_args!(
                "found no GPU: there is no {LIBRARY} in {}; install ROCm 6.3 or newer, or set \
                 ROCM_PATH",
                folders.join(", ")
            )));
        };
        let make_alias = || {
            let alias = TempDir::with_prefix("telewarp-rocm-")?;
            std::os::unix::fs::symlink(folder.join(name), alias.path().join(LIBRARY))?;
            Ok::<_, std::io::Error>(alias)
        };
        let alias = (name != LIBRARY).then(make_alias).transpose();
        Ok(Self {
            alias: alias.map_err(|error| FailureKind::INTERNAL.because(error))?,
            folder,
            visible: env::var(VISIBLE_DEVICES).ok(),
            settings: Vec::new(),
        })
    }

    /// The whole environment of a worker that sees `devices`, or all of the node's.
    pub(crate) fn environment(&self, devices: Option<&[u32]>) -> Vec<(OsString, OsString)> {
        let is_inherited = |name: &OsString| {
            let starts = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
            INHERITED_PREFIXES.iter().any(starts)
        };
        let mut variables: Vec<_> = env::vars_os().filter(|(n, _)| is_inherited(n)).collect();
        let mut search_path = OsString::new();
        if let Some(alias) = &self.alias {
            search_path.extend([alias.path().as_os_str(), ":".as_ref()]);
        }
        search_path.push(&self.folder);
        variables.push(("LD_LIBRARY_PATH".into(), search_path));
        let visible = match devices {
            Some(devices) => Some(select(self.visible.as_deref(), devices)),
            None => self.visible.clone(),
        };
        let visible = visible.map(|list| (VISIBLE_DEVICES, list));
        let settings = self.settings.iter().cloned().chain(visible);
        variables.extend(settings.map(|(name, value)| (name.into(), value.into())));
        variables
    }
}

/// ROCm's names for `devices`, which count within the list that the agent itself was given.
fn select(visible: Option<&str>, devices: &[u32]) -> String {
    let name = |&index: &u32| {
        let listed = visible.and_then(|list| list.split(',').nth(index as usize));
        listed.map_or_else(|| index.to_string(), |name| name.trim().to_owned())
    };
    devices.iter().map(name).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_count_within_the_operators_list() {
        assert_eq!(select(None, &[2, 0]), "2,0");
        assert_eq!(select(Some("4, GPU-ab12,7"), &[2, 1]), "7,GPU-ab12");
    }

    #[test]
    fn a_runtime_only_installation_gets_the_unversioned_name() {
        let prefix = TempDir::new().unwrap();
        let library = prefix.path().join("lib/libamdhip64.so.7");
        std::fs::create_dir(library.parent().unwrap()).unwrap();
        std::fs::write(&library, "").unwrap();
        let runtime = Runtime::rocm_at(prefix.path()).unwrap();
        let environment = runtime.environment(None);
        let search_path = environment.iter().find(|(n, _)| n == "LD_LIBRARY_PATH");
        let first = env::split_paths(&search_path.unwrap().1).next().unwrap();
        assert_eq!(first.join(LIBRARY).read_link().unwrap(), library);
    }
}
