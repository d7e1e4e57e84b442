//! The emulator's settings. They come from the environment alone, so that a caller of HIP needs to
//! know nothing about them.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// The most devices that one process can see.
pub const MAX_DEVICES: usize = 16;

const GPUS: RangeInclusive<u64> = 0..=MAX_DEVICES as u64;
const HIVE_GPUS: RangeInclusive<u64> = 1..=MAX_DEVICES as u64;
const MEMORY: RangeInclusive<u64> = 1 << 20..=256 << 30;
const COMPUTE_UNITS: RangeInclusive<u64> = 1..=telewarp_gfx942::Device::MAX_COMPUTE_UNITS as u64;

/// A setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{name} is {value:?}; set it to {expected}")]
pub struct BadSetting {
    name: &'static str,
    value: OsString,
    expected: &'static str,
}

/// What the environment asks for.
#[derive(Debug)]
pub struct Settings {
    /// The devices that the process sees, in order.
    pub gpus: Vec<Gpu>,
    /// Bytes of memory on each device.
    pub memory: u64,
    /// Compute units on each device.
    pub compute_units: u32,
    /// How many neighbouring slots xGMI links join.
    pub hive_gpus: u32,
    /// Whether a barrier that half a wave reaches alone is a fault.
    pub strict_barriers: bool,
    /// Where each dispatch is recorded.
    pub log: Option<PathBuf>,
    /// The folder whose files make GPUs fail.
    pub faults: Option<PathBuf>,
}

/// One GPU of the emulated machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Its place in the machine, whichever others are hidden.
    pub slot: u32,
    /// Sixteen hexadecimal digits, which ROCm uses as the sixteen bytes of the UUID.
    pub uuid: String,
    /// The compute units that every queue of the process is limited to.
    pub mask: Option<u64>,
}

impl Settings {
    /// Reads the settings through `variable`, which looks up an environment variable.
    pub fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self, BadSetting> {
        let set = |name| variable(name).filter(|value| !value.is_empty());
        let number = |name, default, range: RangeInclusive<u64>, parse: Parser, expected| {
            let Some(value) = set(name) else {
                return Ok(default);
            };
            let parsed = value.to_str().and_then(|text| parse(text.trim()));
            parsed.filter(|n| range.contains(n)).ok_or(BadSetting {
                name,
                value,
                expected,
            })
        };
        let count = number(
            "TELEWARP_EMULATOR_GPUS",
            1,
            GPUS,
            whole,
            "a number from 0 to 16",
        )?;
        let seed = set("TELEWARP_EMULATOR_SEED").unwrap_or_default();
        let mut gpus: Vec<_> = (0..count as u32)
            .map(|slot| Gpu::new(slot, seed.as_encoded_bytes()))
            .collect();
        let compute_units = number(
            "TELEWARP_EMULATOR_COMPUTE_UNITS",
            8,
            COMPUTE_UNITS,
            whole,
            "a number from 1 to 64",
        )? as u32;
        // ROCr filters first, and takes an empty list for "none". HIP numbers what is left.
        if let Some(list) = variable("ROCR_VISIBLE_DEVICES") {
            gpus = select(&gpus, &list.to_string_lossy());
        }
        let masks = set("HSA_CU_MASK").unwrap_or_default();
        let masks = crate::cu_mask::parse(&masks.to_string_lossy(), gpus.len(), compute_units);
        for (gpu, mask) in gpus.iter_mut().zip(masks) {
            gpu.mask = mask;
        }
        if let Some(list) = set("HIP_VISIBLE_DEVICES").or_else(|| set("CUDA_VISIBLE_DEVICES")) {
            gpus = select(&gpus, &list.to_string_lossy());
        }
        Ok(Self {
            gpus,
            memory: number(
                "TELEWARP_EMULATOR_MEMORY",
                16 << 30,
                MEMORY,
                size,
                "a size from 1MiB to 256GiB, such as 16GiB",
            )?,
            compute_units,
            hive_gpus: number(
                "TELEWARP_EMULATOR_HIVE_GPUS",
                8,
                HIVE_GPUS,
                whole,
                "a number from 1 to 16",
            )? as u32,
            strict_barriers: number(
                "TELEWARP_EMULATOR_STRICT_BARRIERS",
                0,
                0..=1,
                whole,
                "0 or 1",
            )? == 1,
            log: set("TELEWARP_EMULATOR_LOG").map(PathBuf::from),
            faults: set("TELEWARP_EMULATOR_FAULTS").map(PathBuf::from),
        })
    }
}

impl Gpu {
    fn new(slot: u32, seed: &[u8]) -> Self {
        // FNV-1a: unlike the standard library's hasher, it gives the same UUID in every build.
        let hash = (slot.to_le_bytes().iter().chain(seed).chain(b"gfx942"))
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            });
        let uuid = format!("{hash:016x}");
        Self {
            slot,
            uuid,
            mask: None,
        }
    }
}

type Parser = fn(&str) -> Option<u64>;

fn whole(text: &str) -> Option<u64> {
    text.parse().ok()
}

/// Reads `4096`, `512MiB`, `1.5G` or `16 GB`.
fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale: u64 = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        _ => return None,
    };
    Some((number.trim().parse::<f64>().ok()? * scale as f64) as u64)
}

/// The GPUs that a list of indices and `GPU-<uuid>` prefixes names. As in ROCm, the list ends at
/// the first entry that names none.
fn select(gpus: &[Gpu], list: &str) -> Vec<Gpu> {
    let named = list.split(',').map(str::trim).map_while(|entry| {
        match entry.to_ascii_lowercase().strip_prefix("gpu-") {
            Some("") => None,
            Some(prefix) => gpus.iter().find(|gpu| gpu.uuid.starts_with(prefix)),
            None => gpus.get(entry.parse::<usize>().ok()?),
        }
    });
    let mut selected = Vec::new();
    for gpu in named {
        if !selected.contains(gpu) {
            selected.push(gpu.clone());
        }
    }
    selected
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings, BadSetting> {
        Settings::read(|name| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| value.into())
        })
    }

    fn slots(lists: &[(&str, &str)]) -> Vec<u32> {
        let settings = read(&[lists, &[("TELEWARP_EMULATOR_GPUS", "4")]].concat()).unwrap();
        settings.gpus.iter().map(|gpu| gpu.slot).collect()
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let memory = |text| read(&[("TELEWARP_EMULATOR_MEMORY", text)]).map(|s| s.memory);
        assert_eq!(memory("").unwrap(), 16 << 30);
        assert_eq!(memory("2097152").unwrap(), 2 << 20);
        assert_eq!(memory(" 1.5 gib\r").unwrap(), 3 << 29);
        assert_eq!(memory("2GB").unwrap(), 2_000_000_000);
        for bad in ["lots", "-1GiB", "0", "1e99", "nan", "999GiB", "GiB", "1é"] {
            assert!(memory(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn visible_devices_follow_rocm() {
        const ROCR: &str = "ROCR_VISIBLE_DEVICES";
        const HIP: &str = "HIP_VISIBLE_DEVICES";
        assert_eq!(slots(&[(HIP, "2,2,0,9,1")]), [2, 0]);
        assert_eq!(slots(&[(HIP, "")]), [0, 1, 2, 3]);
        assert!(slots(&[(ROCR, "")]).is_empty());
        assert!(slots(&[(HIP, "-1")]).is_empty());
        assert_eq!(slots(&[(ROCR, "3,1"), (HIP, "1")]), [1]);
        let by_uuid = format!("GPU-{}", Gpu::new(2, b"").uuid);
        assert_eq!(slots(&[(ROCR, &by_uuid)]), [2]);
    }

    #[test]
    fn a_mask_counts_gpus_after_rocr_has_filtered_and_before_hip_does() {
        let settings = read(&[
            ("TELEWARP_EMULATOR_GPUS", "4"),
            ("ROCR_VISIBLE_DEVICES", "3,2"),
            ("HIP_VISIBLE_DEVICES", "1"),
            ("HSA_CU_MASK", "0:0;1:1"),
        ]);
        let gpu = &settings.unwrap().gpus[0];
        assert_eq!((gpu.slot, gpu.mask), (2, Some(2)));
    }

    #[test]
    fn seeds_and_slots_give_different_uuids() {
        assert_ne!(Gpu::new(0, b"node-1").uuid, Gpu::new(0, b"node-2").uuid);
        assert_ne!(Gpu::new(0, b"node-1").uuid, Gpu::new(1, b"node-1").uuid);
    }
}
