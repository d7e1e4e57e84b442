//! Texture and surface references, which CUDA has deprecated.

use std::sync::Arc;

use telewarp_shim::array::{Array, Format, Mipmapped};
use telewarp_shim::device::limits::ALIGNMENT;
use telewarp_shim::host::Pointer;
use telewarp_shim::module::{Function, Module};
use telewarp_shim::texture::{Reference, Resource, Role, Sampling};
use telewarp_shim::{Address, Error, Handle, Result};

use crate::abi::{In, Out, Text};
use crate::api::array::Description2D;
use crate::export::exports;

type Ref = Handle<Reference>;

/// `CU_TRSA_OVERRIDE_FORMAT`.
const OVERRIDE_FORMAT: u32 = 1;
/// `CU_PARAM_TR_DEFAULT`.
const DEFAULT_UNIT: i32 = -1;
const AXES: u32 = 3;

fn texture(handle: Ref) -> Result<Arc<Reference>> {
    Reference::get(handle, Role::Texture)
}

fn sampling(handle: Ref) -> Result<Sampling> {
    Ok(texture(handle)?.state().sampling)
}

fn require(valid: bool) -> Result {
    valid.then_some(()).ok_or(Error::InvalidValue)
}

/// Exports a setter and a getter for each field of [`Sampling`] that is passed as it is.
macro_rules! with_settings {
    ($($set:ident, $get:ident $since:tt $field:ident: $type:ty;)* @ $($others:tt)*) => {
        exports!($(
            #[since $since]
            fn $set(reference: Ref, value: $type) {
                texture(reference)?.sample(|sampling| sampling.$field = value)
            }

            #[since $since]
            fn $get(value: Out<$type>, reference: Ref) {
                value.set(sampling(reference)?.$field)
            }
        )* $($others)*);
    };
}

with_settings! {
    cuTexRefSetFilterMode, cuTexRefGetFilterMode(2000 = "") filter: u32;
    cuTexRefSetFlags, cuTexRefGetFlags(2000 = "") flags: u32;
    cuTexRefSetMipmapFilterMode, cuTexRefGetMipmapFilterMode(5000 = "") level_filter: u32;
    cuTexRefSetMipmapLevelBias, cuTexRefGetMipmapLevelBias(5000 = "") level_bias: f32;
    cuTexRefSetMaxAnisotropy, cuTexRefGetMaxAnisotropy(5000 = "") anisotropy: u32;
    @

    #[since(2000 = "")]
    fn cuModuleGetTexRef(reference: Out<Ref>, module: Handle<Module>, name: Text) {
        reference.set(Reference::of(&*module.get()?, name.name()?, Role::Texture)?)
    }

    #[since(3000 = "")]
    fn cuModuleGetSurfRef(reference: Out<Ref>, module: Handle<Module>, name: Text) {
        reference.set(Reference::of(&*module.get()?, name.name()?, Role::Surface)?)
    }

    #[since(2000 = "")]
    fn cuTexRefCreate(reference: Out<Ref>) {
        reference.required()?.set(Reference::create()?)
    }

    #[since(2000 = "")]
    fn cuTexRefDestroy(reference: Ref) {
        Reference::destroy(reference)
    }

    #[since(2000 = "")]
    fn cuParamSetTexRef(function: Handle<Function>, unit: i32, reference: Ref) {
        // A kernel reaches its module's references already.
        function.get()?;
        texture(reference)?;
        require(unit == DEFAULT_UNIT)
    }

    #[since(2000 = "")]
    fn cuTexRefSetArray(reference: Ref, array: Handle<Array>, flags: u32) {
        require(flags <= OVERRIDE_FORMAT)?;
        texture(reference)?.bind(Resource::Array(array))
    }

    #[since(2000 = "")]
    fn cuTexRefGetArray(array: Out<Handle<Array>>, reference: Ref) {
        array.set(texture(reference)?.array()?)
    }

    #[since(5000 = "")]
    fn cuTexRefSetMipmappedArray(reference: Ref, array: Handle<Mipmapped>, flags: u32) {
        require(flags <= OVERRIDE_FORMAT)?;
        texture(reference)?.bind(Resource::Mipmapped(array))
    }

    #[since(5000 = "")]
    fn cuTexRefGetMipmappedArray(array: Out<Handle<Mipmapped>>, reference: Ref) {
        match texture(reference)?.state().resource {
            Some(Resource::Mipmapped(bound)) => array.set(bound),
            _ => Err(Error::InvalidValue),
        }
    }

    #[since(3020 = "_v2")]
    fn cuTexRefSetAddress(offset: Out<u64>, reference: Ref, start: Pointer, bytes: u64) {
        let skipped = start.address().0 % ALIGNMENT;
        if skipped != 0 {
            offset.required()?;
        }
        texture(reference)?.bind_linear(start.address(), bytes)?;
        offset.offer(skipped);
        Ok(())
    }

    #[since(3020 = "_v2", 4010 = "_v3")]
    fn cuTexRefSetAddress2D(reference: Ref, shape: In<Description2D>, start: Pointer, pitch: u64) {
        let shape = shape.get()?;
        texture(reference)?.bind(Resource::Pitched {
            start: start.address(),
            format: Format::new(shape.format, shape.channels)?,
            size: shape.size,
            pitch,
        })
    }

    #[since(3020 = "_v2")]
    fn cuTexRefGetAddress(address: Out<Address>, reference: Ref) {
        match texture(reference)?.state().resource {
            Some(Resource::Linear { start, .. } | Resource::Pitched { start, .. }) => {
                address.set(start)
            }
            _ => Err(Error::InvalidValue),
        }
    }

    #[since(2000 = "")]
    fn cuTexRefSetFormat(reference: Ref, format: u32, channels: u32) {
        texture(reference)?.set_format(Format::new(format, channels)?)
    }

    #[since(2000 = "")]
    fn cuTexRefGetFormat(code: Out<u32>, channels: Out<u32>, reference: Ref) {
        let format = texture(reference)?.state().format;
        code.offer(format.code);
        channels.offer(format.channels);
        Ok(())
    }

    #[since(2000 = "")]
    fn cuTexRefSetAddressMode(reference: Ref, axis: u32, mode: u32) {
        require(axis < AXES)?;
        texture(reference)?.sample(|sampling| sampling.address_modes[axis as usize] = mode)
    }

    #[since(2000 = "")]
    fn cuTexRefGetAddressMode(mode: Out<u32>, reference: Ref, axis: u32) {
        require(axis < AXES)?;
        mode.set(sampling(reference)?.address_modes[axis as usize])
    }

    #[since(5000 = "")]
    fn cuTexRefSetMipmapLevelClamp(reference: Ref, least: f32, most: f32) {
        texture(reference)?.sample(|sampling| sampling.level_range = [least, most])
    }

    #[since(5000 = "")]
    fn cuTexRefGetMipmapLevelClamp(least: Out<f32>, most: Out<f32>, reference: Ref) {
        let range = sampling(reference)?.level_range;
        least.set(range[0])?;
        most.set(range[1])
    }

    #[since(8000 = "")]
    fn cuTexRefSetBorderColor(reference: Ref, colour: In<[f32; 4]>) {
        let colour = colour.get()?;
        texture(reference)?.sample(|sampling| sampling.border = colour)
    }

    #[since(8000 = "")]
    fn cuTexRefGetBorderColor(colour: Out<[f32; 4]>, reference: Ref) {
        colour.set(sampling(reference)?.border)
    }

    #[since(3000 = "")]
    fn cuSurfRefSetArray(reference: Ref, array: Handle<Array>, flags: u32) {
        require(flags == 0)?;
        Reference::get(reference, Role::Surface)?.bind(Resource::Array(array))
    }

    #[since(3000 = "")]
    fn cuSurfRefGetArray(array: Out<Handle<Array>>, reference: Ref) {
        array.set(Reference::get(reference, Role::Surface)?.array()?)
    }
}
