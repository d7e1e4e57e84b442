//! Times the reader on generated modules, the larger the size of PyTorch's largest, beside a copy
//! of the same bytes. Files named as arguments are timed as well.

use std::error::Error;
use std::fmt::Write;
use std::hint::black_box;
use std::time::Instant;

use telewarp_ptx::{Module, image};

/// With 1,278 kernels, this makes 33 MB.
const STEPS_PER_KERNEL: usize = 119;

fn generate(kernels: usize) -> Result<String, std::fmt::Error> {
    let mut text = String::from(".version 8.8\n.target sm_80\n.address_size 64\n");
    for kernel in 0..kernels {
        writeln!(
            text,
            ".entry kernel{kernel}(.param .u64 data, .param .u32 count)\n{{"
        )?;
        for n in 0..STEPS_PER_KERNEL {
            writeln!(
                text,
                "$L__BB{n}:\n\tld.global.v2.f32 \t{{%f{n}, %f1}}, [%rd{n}+16];"
            )?;
            writeln!(text, "\tfma.rn.f32 \t%f2, %f{n}, 0f3F800000, %f1;")?;
            writeln!(
                text,
                "\t// begin inline asm\n\t{{ cvt.rn.f16.f32 %rs{n}, %f2; }}"
            )?;
            writeln!(text, "\t// end inline asm\n\tsetp.lt.s32 \t%p1, %r{n}, 64;")?;
            writeln!(text, "\t@%p1 bra \t$L__BB{n};")?;
        }
        text.push_str("\tret;\n}\n");
    }
    Ok(text)
}

/// The least of a few runs, in milliseconds.
fn time<T>(mut work: impl FnMut() -> T) -> f64 {
    let once = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64() * 1e3
    };
    (0..5).map(once).fold(f64::INFINITY, f64::min)
}

fn report(name: &str, image: &[u8]) -> Result<(), Box<dyn Error>> {
    let text = image::ptx(image)?;
    let module = Module::read(text.clone())?;
    module.check()?;
    println!(
        "{name}: {:.1} MB, {} kernels: copy {:.1} ms, extract {:.1} ms, copy and index {:.1} ms, \
         parse every body {:.1} ms",
        text.len() as f64 / 1e6,
        module.kernels().len(),
        time(|| text.clone()),
        time(|| image::ptx(image)),
        time(|| Module::read(text.clone())),
        time(|| module.check()),
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    for kernels in [128, 1278] {
        report("generated", generate(kernels)?.as_bytes())?;
    }
    let mut files = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'));
    files.try_for_each(|file| report(&file, &std::fs::read(&file)?))
}
