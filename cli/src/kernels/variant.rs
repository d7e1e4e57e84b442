//! Which variant of each kernel a command makes.

use telewarp_ptx::Kernel;
use telewarp_translator::{MAX_BLOCK_THREADS, Options, Target};

#[derive(clap::Args)]
pub struct Variant {
    /// The AMD GPU to translate for
    #[arg(long, default_value_t)]
    pub target: Target,

    /// Make the variant for blocks of this shape, such as 1024 or 16x16 [default: what the kernel
    /// requires, or else 256]
    #[arg(long, value_name = "X[xY[xZ]]", value_parser = block)]
    block: Option<[u32; 3]>,
}

impl Variant {
    pub fn options(&self, kernel: &Kernel) -> Options {
        let block = kernel.required_threads.or(self.block);
        Options::for_launch(self.target, block.unwrap_or(kernel.usual_block()), 0)
    }
}

fn block(text: &str) -> Result<[u32; 3], String> {
    let wrong = || format!("a block is X, XxY or XxYxZ, with 1 to {MAX_BLOCK_THREADS} threads");
    let (mut block, mut extents) = ([1; 3], text.split(['x', 'X', ',']));
    for (axis, extent) in block.iter_mut().zip(&mut extents) {
        *axis = extent.trim().parse().map_err(|_| wrong())?;
    }
    let threads = block.into_iter().fold(1, u32::saturating_mul);
    let is_valid = extents.next().is_none() && (1..=MAX_BLOCK_THREADS).contains(&threads);
    is_valid.then_some(block).ok_or_else(wrong)
}

#[test]
fn blocks_are_read_and_bounded() {
    assert_eq!(block("16x16"), Ok([16, 16, 1]));
    assert_eq!(block("8, 4, 2"), Ok([8, 4, 2]));
    for text in ["", "0", "33x32", "1x1x1x1", "16x"] {
        assert!(block(text).is_err(), "{text}");
    }
}
