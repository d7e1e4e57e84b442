//! Arrays and mipmapped arrays. Their copies are with the others.

use telewarp_shim::Handle;
use telewarp_shim::array::{Array, Description, Mipmapped};

use crate::abi::{In, Out};
use crate::export::exports;

/// `CUDA_ARRAY_DESCRIPTOR`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Description2D {
    pub size: [u64; 2],
    pub format: u32,
    pub channels: u32,
}

exports! {
    #[since(3020 = "_v2")]
    fn cuArrayCreate(array: Out<Handle<Array>>, description: In<Description2D>) {
        let flat = description.get()?;
        let description = Description {
            size: [flat.size[0], flat.size[1], 0],
            format: flat.format,
            channels: flat.channels,
            flags: 0,
        };
        array.required()?.set(Array::create(description)?)
    }

    #[since(3020 = "_v2")]
    fn cuArray3DCreate(array: Out<Handle<Array>>, description: In<Description>) {
        array.required()?.set(Array::create(description.get()?)?)
    }

    #[since(3020 = "_v2")]
    fn cuArrayGetDescriptor(description: Out<Description2D>, array: Handle<Array>) {
        let whole = array.get()?.description;
        description.set(Description2D {
            size: [whole.size[0], whole.size[1]],
            format: whole.format,
            channels: whole.channels,
        })
    }

    #[since(3020 = "_v2")]
    fn cuArray3DGetDescriptor(description: Out<Description>, array: Handle<Array>) {
        description.set(array.get()?.description)
    }

    #[since(11020 = "")]
    fn cuArrayGetPlane(plane: Out<Handle<Array>>, array: Handle<Array>, index: u32) {
        plane.set(array.get()?.plane(index)?)
    }

    #[since(2000 = "")]
    fn cuArrayDestroy(array: Handle<Array>) {
        Array::destroy(array)
    }

    #[since(5000 = "")]
    fn cuMipmappedArrayCreate(array: Out<Handle<Mipmapped>>, first: In<Description>, levels: u32) {
        (array.required()?).set(Mipmapped::create(first.get()?, levels)?)
    }

    #[since(5000 = "")]
    fn cuMipmappedArrayGetLevel(level: Out<Handle<Array>>, array: Handle<Mipmapped>, index: u32) {
        level.set(array.get()?.level(index)?)
    }

    #[since(5000 = "")]
    fn cuMipmappedArrayDestroy(array: Handle<Mipmapped>) {
        Mipmapped::destroy(array)
    }
}
