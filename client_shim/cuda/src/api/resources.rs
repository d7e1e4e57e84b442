//! What part of a device a context or a stream has. It is always all that the session has: there
//! are no green contexts and no execution affinities.

use telewarp_shim::context::{self, Context};
use telewarp_shim::device::{Device, Ordinal};
use telewarp_shim::stream::Stream;
use telewarp_shim::{Error, Handle, Result};

use crate::abi::Out;
use crate::export::exports;

/// `CU_DEV_RESOURCE_TYPE_SM`.
const MULTIPROCESSORS: u32 = 1;
/// `CU_EXEC_AFFINITY_TYPE_SM_COUNT`.
const MULTIPROCESSOR_COUNT: u32 = 0;

/// The start of a `CUdevResource`, as far as every version of it reaches.
#[repr(C)]
struct Resource {
    kind: u32,
    private: [u32; 23],
    multiprocessors: u32,
    smallest_partition: u32,
    alignment: u32,
    rest: [u32; 9],
}

exports!(
    #[since(12040 = "")]
    fn cuDeviceGetDevResource(device: Ordinal, resource: Out<Resource>, kind: u32) {
        resource.set(all_of(device.get()?, kind)?)
    }

    #[since(12040 = "")]
    fn cuCtxGetDevResource(context: Handle<Context>, resource: Out<Resource>, kind: u32) {
        resource.set(all_of(context::given_or_current(context)?.device, kind)?)
    }

    #[since(13010 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetDevResource(stream: Handle<Stream>, resource: Out<Resource>, kind: u32) {
        resource.set(all_of(default.or(stream)?.context.device, kind)?)
    }

    #[since(12040 = "")]
    fn cuStreamGetGreenCtx(stream: Handle<Stream>, green: Out<usize>) {
        telewarp_shim::stream::DefaultStream::Legacy.or(stream)?;
        green.set(0)
    }

    #[since(11040 = "")]
    fn cuDeviceGetExecAffinitySupport(supported: Out<i32>, kind: u32, device: Ordinal) {
        device.get()?;
        match kind {
            MULTIPROCESSOR_COUNT => supported.set(0),
            _ => Err(Error::InvalidValue),
        }
    }

    #[since(11040 = "")]
    fn cuCtxGetExecAffinity(affinity: Out<[u32; 2]>, kind: u32) {
        let units = context::current()?.device.compute_units();
        match kind {
            MULTIPROCESSOR_COUNT => affinity.set([kind, units]),
            _ => Err(Error::UnsupportedExecAffinity),
        }
    }
);

fn all_of(device: &Device, kind: u32) -> Result<Resource> {
    if kind != MULTIPROCESSORS {
        return Err(Error::InvalidResourceType);
    }
    Ok(Resource {
        kind,
        private: [0; _],
        multiprocessors: device.compute_units(),
        smallest_partition: device.compute_units(),
        alignment: 1,
        rest: [0; _],
    })
}
