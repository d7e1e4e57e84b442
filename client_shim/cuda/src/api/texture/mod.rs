//! Texture and surface objects.

pub mod reference;
mod resource;

use telewarp_shim::array::{Format, limits::LINEAR_TEXELS};
use telewarp_shim::device::Ordinal;
use telewarp_shim::texture::{Role, Sampling, Texture, View};
use telewarp_shim::{Error, Handle};

use self::resource::Description;
use crate::abi::{In, Out};
use crate::export::exports;

exports! {
    #[since(5000 = "")]
    fn cuTexObjectCreate(
        texture: Out<Handle<Texture>>,
        resource: In<Description>,
        sampling: In<Sampling>,
        view: In<View>,
    ) {
        let (resource, sampling) = (resource.get()?.resource()?, sampling.get()?);
        let create = || Texture::create(Role::Texture, resource, sampling, view.get().ok());
        texture.required()?.set(create()?)
    }

    #[since(5000 = "")]
    fn cuTexObjectDestroy(texture: Handle<Texture>) {
        Texture::destroy(texture, Role::Texture)
    }

    #[since(5000 = "")]
    fn cuTexObjectGetResourceDesc(resource: Out<Description>, texture: Handle<Texture>) {
        resource.set(Texture::get(texture, Role::Texture)?.resource.into())
    }

    #[since(5000 = "")]
    fn cuTexObjectGetTextureDesc(sampling: Out<Sampling>, texture: Handle<Texture>) {
        sampling.set(Texture::get(texture, Role::Texture)?.sampling)
    }

    #[since(5000 = "")]
    fn cuTexObjectGetResourceViewDesc(view: Out<View>, texture: Handle<Texture>) {
        let given = Texture::get(texture, Role::Texture)?.view;
        view.set(given.ok_or(Error::InvalidValue)?)
    }

    #[since(5000 = "")]
    fn cuSurfObjectCreate(surface: Out<Handle<Texture>>, resource: In<Description>) {
        let resource = resource.get()?.resource()?;
        let create = || Texture::create(Role::Surface, resource, Sampling::default(), None);
        surface.required()?.set(create()?)
    }

    #[since(5000 = "")]
    fn cuSurfObjectDestroy(surface: Handle<Texture>) {
        Texture::destroy(surface, Role::Surface)
    }

    #[since(5000 = "")]
    fn cuSurfObjectGetResourceDesc(resource: Out<Description>, surface: Handle<Texture>) {
        resource.set(Texture::get(surface, Role::Surface)?.resource.into())
    }

    #[since(11010 = "")]
    fn cuDeviceGetTexture1DLinearMaxWidth(
        width: Out<u64>,
        format: u32,
        channels: u32,
        device: Ordinal,
    ) {
        device.get()?;
        Format::new(format, channels)?;
        width.set(LINEAR_TEXELS.into())
    }
}
