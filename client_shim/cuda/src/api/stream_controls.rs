//! A stream's attributes, and its operations on single words of memory.

use telewarp_shim::host::Pointer;
use telewarp_shim::stream::Stream;
use telewarp_shim::stream::attributes::Value;
use telewarp_shim::stream::values::{self, Batch, Parameters};
use telewarp_shim::{Error, Handle, Result};

use crate::abi::{In, Out};
use crate::export::exports;

exports!(
    #[since(11000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetAttribute(stream: Handle<Stream>, attribute: u32, value: Out<Value>) {
        value.set(default.or(stream)?.attribute(attribute)?)
    }

    #[since(11000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamSetAttribute(stream: Handle<Stream>, attribute: u32, value: In<Value>) {
        default.or(stream)?.set_attribute(attribute, value.get()?)
    }

    #[since(11000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamCopyAttributes(to: Handle<Stream>, from: Handle<Stream>) {
        default.or(to)?.copy_attributes(&default.or(from)?)
    }

    #[since(8000 = "", 11070 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamWaitValue32(stream: Handle<Stream>, at: Pointer, value: u32, flags: u32) {
        let wait = Parameters::new(values::WAIT_32, at.address(), value.into(), flags);
        run(&default.or(stream)?, &[wait])
    }

    #[since(9000 = "", 11070 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamWaitValue64(stream: Handle<Stream>, at: Pointer, value: u64, flags: u32) {
        let wait = Parameters::new(values::WAIT_64, at.address(), value, flags);
        run(&default.or(stream)?, &[wait])
    }

    #[since(8000 = "", 11070 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamWriteValue32(stream: Handle<Stream>, at: Pointer, value: u32, flags: u32) {
        let write = Parameters::new(values::WRITE_32, at.address(), value.into(), flags);
        run(&default.or(stream)?, &[write])
    }

    #[since(9000 = "", 11070 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamWriteValue64(stream: Handle<Stream>, at: Pointer, value: u64, flags: u32) {
        let write = Parameters::new(values::WRITE_64, at.address(), value, flags);
        run(&default.or(stream)?, &[write])
    }

    #[since(8000 = "", 11070 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamBatchMemOp(stream: Handle<Stream>, count: u32, all: In<Parameters>, flags: u32) {
        if flags != 0 || count as usize > values::MOST {
            return Err(Error::InvalidValue);
        }
        let all = (0..count as usize).map(|index| all.at(index));
        run(&default.or(stream)?, &all.collect::<Result<Vec<_>>>()?)
    }
);

fn run(stream: &Stream, operations: &[Parameters]) -> Result {
    Batch::new(operations)?.run(stream)
}
