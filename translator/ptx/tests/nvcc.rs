//! The reader on what both supported versions of nvcc really write.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use telewarp_ptx::image::{self, Extent, Kind};
use telewarp_ptx::{ImageError, Module};

const NVCCS: [&str; 2] = ["cuda12", "cuda13"];

fn nvcc(toolkit: &str, flags: &str) -> Vec<u8> {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("output");
    let result = Command::new(package.join(format!("../../.tools/{toolkit}/bin/nvcc")))
        .args(flags.split(' '))
        .arg(package.join("tests/data/features.cu"))
        .arg("-o")
        .arg(&output)
        .output()
        .expect("nvcc is missing: run `make setup`");
    assert!(
        result.status.success(),
        "{}",
        String::from_utf8_lossy(&result.stderr)
    );
    std::fs::read(output).unwrap()
}

/// Fatbins whose PTX is plain, lz4 and zstd, and a cubin that keeps its PTX.
static IMAGES: LazyLock<[Vec<u8>; 4]> = LazyLock::new(|| {
    [
        nvcc("cuda13", "-fatbin --no-compress"),
        nvcc("cuda12", "-fatbin"),
        nvcc("cuda13", "-fatbin"),
        nvcc("cuda13", "-cubin -lineinfo"),
    ]
});

/// Compares a module with what `features.cu` says.
fn assert_features(ptx: Vec<u8>) -> Module {
    const BASE: u64 = 0x7654_3210_0000;
    let module = Module::read(ptx).unwrap();
    module.check().unwrap();
    assert_eq!(module.kernels().len(), 2);
    let kernel = module.kernel("everything").unwrap();
    let params: Vec<_> = kernel
        .params
        .iter()
        .map(|param| (param.offset, param.size))
        .collect();
    assert_eq!(params, [(0, 1), (8, 16), (24, 8), (32, 8)]);
    assert_eq!(kernel.max_threads, Some([128, 1, 1]));
    assert_eq!(module.static_shared_bytes(kernel), Ok(64 * 4 + 10 * 4));
    assert_eq!(
        module.static_shared_bytes(module.kernel("nothing").unwrap()),
        Ok(0)
    );

    let variables = module.variables();
    let mut block = vec![0; variables.size() as usize];
    for chunk in variables.contents(BASE) {
        assert!(chunk.bytes.len() < 1000);
        block[chunk.offset as usize..][..chunk.bytes.len()].copy_from_slice(&chunk.bytes);
    }
    let slot = |name| variables.get(name).unwrap();
    let bytes = |name| &block[slot(name).offset as usize..][..slot(name).size as usize];
    let table = BASE + slot("table").offset;
    let functions = ["twice", "exchange"].map(|name| module.function(name).unwrap().id);
    assert_eq!(
        bytes("table"),
        [1, 2, 3, 4].map(i32::to_le_bytes).as_flattened()
    );
    assert_eq!(
        bytes("scale"),
        [1.5, -2.0].map(f32::to_le_bytes).as_flattened()
    );
    assert_eq!(bytes("second"), (table + 4).to_le_bytes());
    assert_eq!(
        bytes("packed"),
        [&[7], &(table + 8).to_le_bytes()[..]].concat()
    );
    assert_eq!(
        bytes("pick"),
        functions
            .map(|id| id.pointer().to_le_bytes())
            .as_flattened()
    );
    assert_eq!(module.address_taken(), functions);
    assert!(slot("counter").managed && !slot("table").managed);
    module
}

/// Learns an image's length as the driver does, from memory that may go on past it.
fn measure(memory: &[u8]) -> Result<Option<usize>, ImageError> {
    let mut length = 4;
    while let Some(known) = memory.get(..length) {
        match image::extent(known)? {
            Extent::Exact(exact) => return Ok(Some(exact)),
            Extent::Need(more) => assert!(std::mem::replace(&mut length, more) < more),
        }
    }
    Ok(None)
}

#[test]
fn images_of_every_format() {
    for image in &*IMAGES {
        assert_features(image::ptx(image).unwrap());
        assert_eq!(
            measure(&[image, &[0xAA; 100][..]].concat()),
            Ok(Some(image.len()))
        );
    }
    let [plain, lz4, zstd, cubin] = &*IMAGES;
    let has = |image: &[u8], mark: &[u8]| image.windows(mark.len()).any(|bytes| bytes == mark);
    let marks = [plain, lz4, zstd].map(|image| {
        (
            has(image, b".param .u64 everything_param_3"),
            has(image, b"\x28\xB5\x2F\xFD"),
        )
    });
    assert_eq!(marks, [(true, false), (false, false), (false, true)]);
    assert_eq!(
        (Kind::of(plain), Kind::of(cubin)),
        (Kind::Fatbin, Kind::Cubin)
    );
}

#[test]
fn debug_builds() {
    for toolkit in NVCCS {
        assert_features(nvcc(toolkit, "-ptx -G"));
    }
    let only_cubins = nvcc("cuda12", "-fatbin -G -gencode arch=compute_80,code=sm_80");
    assert_features(image::ptx(&only_cubins).unwrap());
}

#[test]
fn the_best_target_is_chosen() {
    for (targets, best) in [
        (&["75", "80", "89"][..], "sm_80"),
        (&["90a", "100"], "sm_100"),
    ] {
        let flags = targets
            .iter()
            .map(|sm| format!(" -gencode arch=compute_{sm},code=compute_{sm}"));
        let fatbin = nvcc("cuda13", &format!("-fatbin{}", flags.collect::<String>()));
        assert_eq!(
            assert_features(image::ptx(&fatbin).unwrap())
                .target()
                .to_string(),
            best
        );
    }
}

#[test]
fn machine_code_alone_is_refused_by_name() {
    for (toolkit, format) in NVCCS
        .into_iter()
        .zip(["-cubin", "-fatbin"])
        .chain([("cuda13", "-cubin")])
    {
        let image = nvcc(
            toolkit,
            &format!("{format} -gencode arch=compute_80,code=sm_80"),
        );
        let error = image::ptx(&image).unwrap_err();
        assert!(matches!(
            error,
            ImageError::NoPtx {
                is_empty: false,
                ..
            }
        ));
        let text = error.to_string();
        assert!(
            text.contains("for sm_80: rebuild") && !text.contains('\n'),
            "{text}"
        );
    }
}

#[test]
fn libraries_and_archives() {
    for (toolkit, flags) in NVCCS
        .into_iter()
        .zip(["-lib -rdc=true", "-shared -Xcompiler -fPIC"])
    {
        let file = nvcc(toolkit, flags);
        let texts = image::modules(&file)
            .unwrap()
            .into_iter()
            .map(|module| module.ptx());
        let stub = |text: &_| matches!(text, Err(ImageError::NoPtx { is_empty: true, .. }));
        let mut texts: Vec<_> = texts.filter(|text| !stub(text)).collect();
        assert_eq!(texts.len(), 1);
        assert_features(texts.remove(0).unwrap());
    }
    let this_program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    assert_eq!(
        image::modules(&this_program).unwrap_err(),
        ImageError::NoDeviceCode
    );
}

#[test]
fn a_cut_off_image_is_an_error_with_its_offset() {
    for image in &IMAGES[..3] {
        for length in 4..image.len() {
            let error = image::ptx(&image[..length]).unwrap_err();
            assert!(matches!(error, ImageError::Corrupt { offset, .. } if offset <= length));
        }
    }
}

#[test]
fn a_decompression_bomb_is_refused() {
    const SIZE_FIELD: usize = 16 + 56;
    let mut fatbin = nvcc("cuda13", "-fatbin -arch=compute_80 -code=compute_80");
    let mut announcing = |size: u64| {
        fatbin[SIZE_FIELD..][..8].copy_from_slice(&size.to_le_bytes());
        image::ptx(&fatbin).unwrap_err()
    };
    assert!(matches!(
        announcing(1 << 40),
        ImageError::TooLarge { offset: 16, .. }
    ));
    assert!(
        announcing(10)
            .to_string()
            .contains("does not decompress to 10 bytes")
    );
}

#[test]
fn mutated_images_give_ptx_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    for original in &*IMAGES {
        let mut refused = 0;
        for _ in 0..3000 {
            let mut image = original.clone();
            for _ in 0..random.usize(1..4) {
                // Headers are at the start, and compressed PTX and ELF's tables near the end.
                let at = match random.bool() {
                    true => random.usize(4..96),
                    false => image.len() - random.usize(8..2500),
                };
                let byte = [0, 0xFF, random.u8(..)][random.usize(..3)];
                image[at..][..[1, 1, 8][random.usize(..3)]].fill(byte);
            }
            let listed = image::modules(&image).map(drop);
            let results = [
                measure(&image).map(drop),
                listed,
                image::ptx(&image).map(drop),
            ];
            refused += results.iter().filter(|result| result.is_err()).count();
        }
        assert!(refused > 100, "{refused}");
    }
}
