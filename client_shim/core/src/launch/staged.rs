//! Launches from before CUDA 4, whose block and arguments are set on the function call by call.

use super::{Arguments, BUFFER_POINTER, BUFFER_SIZE, END, Manner, Shape};
use crate::device::limits;
use crate::host::Pointer;
use crate::module::Function;
use crate::stream::Stream;
use crate::{Error, Result};

/// The most bytes of parameters that a kernel can have.
const MAX_PARAMETER_BYTES: usize = 32764;

/// What has been set for a function's next launch.
#[derive(Clone, Default)]
pub struct Staged {
    block: [u32; 3],
    /// The launch checks it.
    pub dynamic_shared_bytes: u32,
    /// What has been written, which may end before or after `size`.
    written: Vec<u8>,
    size: usize,
}

impl Staged {
    /// Sets the block.
    pub fn set_block(&mut self, block: [u32; 3]) -> Result {
        let mut axes = block.into_iter().zip(limits::BLOCK);
        if !axes.all(|(axis, most)| (1..=most).contains(&axis))
            || block.into_iter().product::<u32>() > limits::BLOCK_THREADS
        {
            return Err(Error::InvalidValue);
        }
        self.block = block;
        Ok(())
    }

    /// Sets the size of all arguments together.
    pub fn set_size(&mut self, bytes: u32) -> Result {
        self.size = end_of(0, bytes as usize)?;
        Ok(())
    }

    /// Writes part of the arguments.
    pub fn write(&mut self, offset: i32, bytes: &[u8]) -> Result {
        let end = end_of(offset, bytes.len())?;
        self.written.resize(self.written.len().max(end), 0);
        self.written[end - bytes.len()..end].copy_from_slice(bytes);
        Ok(())
    }

    /// Writes part of the arguments from the program's memory.
    pub fn write_from(&mut self, offset: i32, from: Pointer, bytes: u32) -> Result {
        end_of(offset, bytes as usize)?;
        self.write(offset, super::required(from)?.bytes(bytes as usize))
    }
}

fn end_of(offset: i32, bytes: usize) -> Result<usize> {
    let end = usize::try_from(offset).ok().map(|offset| offset + bytes);
    (end.filter(|&end| end <= MAX_PARAMETER_BYTES)).ok_or(Error::InvalidValue)
}

impl Stream {
    /// Launches a function with what has been [`Staged`] for it.
    pub fn launch_staged(&self, function: &Function, [width, height]: [u32; 2]) -> Result {
        let mut staged = function.staged.lock().clone();
        staged.written.resize(staged.size, 0);
        let shape = Shape {
            grid: [width, height, 1],
            block: staged.block,
            dynamic_shared_bytes: staged.dynamic_shared_bytes,
        };
        let buffer = Pointer::to(&staged.written[..]).address().0;
        let size = Pointer::to(&staged.size).address().0;
        let extra = [BUFFER_POINTER, buffer, BUFFER_SIZE, size, END];
        let arguments = Arguments {
            each: Pointer::NULL,
            extra: Pointer::to(&extra),
        };
        self.launch(function.handle(), shape, arguments, Manner::default())
    }
}
