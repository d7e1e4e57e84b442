//! How a texture is read, and the descriptor that tells kernels so.

use telewarp_ptx::texture::{Beyond, Descriptor, Level, MAX_LEVELS, Number, Role, flag};

use super::resource::{Resource, Texels, View};
use crate::{Error, Result};

const READ_AS_INTEGER: u32 = 0x01;
const NORMALIZED_COORDINATES: u32 = 0x02;
const SRGB: u32 = 0x10;
const DISABLE_TRILINEAR_OPTIMIZATION: u32 = 0x20;
const SEAMLESS_CUBEMAP: u32 = 0x40;
const KNOWN_FLAGS: u32 = READ_AS_INTEGER
    | NORMALIZED_COORDINATES
    | SRGB
    | DISABLE_TRILINEAR_OPTIMIZATION
    | SEAMLESS_CUBEMAP;
/// The higher of the two values of `CUfilter_mode`.
const LINEAR: u32 = 1;
/// By `CUaddress_mode`.
const MODES: [Beyond; 4] = [Beyond::Wrap, Beyond::Clamp, Beyond::Mirror, Beyond::Border];

/// `CUDA_TEXTURE_DESC`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Sampling {
    /// Each axis's `CUaddress_mode`.
    pub address_modes: [u32; 3],
    /// The `CUfilter_mode` between texels.
    pub filter: u32,
    /// Any of `CU_TRSF_*`.
    pub flags: u32,
    /// It is kept, and has no effect: filtering is isotropic.
    pub anisotropy: u32,
    /// The `CUfilter_mode` between levels.
    pub level_filter: u32,
    pub level_bias: f32,
    pub level_range: [f32; 2],
    /// For integer texels, these are the integers' bits.
    pub border: [f32; 4],
    reserved: [u32; 12],
}

impl Sampling {
    pub(super) fn check(&self) -> Result {
        let modes = (self.address_modes.iter()).all(|&mode| (mode as usize) < MODES.len());
        let filters = self.filter.max(self.level_filter) <= LINEAR;
        (modes && filters && self.flags & !KNOWN_FLAGS == 0)
            .then_some(())
            .ok_or(Error::InvalidValue)
    }

    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// A surface has the default sampling, and never promotes its integers.
    fn number(&self, role: Role, texels: &Texels) -> Number {
        let narrow = texels.format.channel_bytes < 4;
        let promoted = role == Role::Texture && narrow && !self.has(READ_AS_INTEGER);
        match texels.format.number {
            Number::Unsigned if promoted => Number::UnsignedFraction,
            Number::Signed if promoted => Number::SignedFraction,
            number => number,
        }
    }

    /// What kernels need to read a resource so.
    pub(super) fn describe(
        &self,
        role: Role,
        resource: Resource,
        view: Option<&View>,
    ) -> Result<Descriptor> {
        self.check()?;
        let texels = match view {
            Some(view) => resource.texels()?.through(view)?,
            None => resource.texels()?,
        };
        let seamless = self.has(SEAMLESS_CUBEMAP);
        let cube = texels.array.is_some_and(|array| array.is_cube());
        if seamless && !cube {
            return Err(Error::InvalidValue);
        }
        let (format, number) = (texels.format, self.number(role, &texels));
        let one_row = matches!(resource, Resource::Linear { .. });
        let mipmapped = matches!(resource, Resource::Mipmapped(_));
        let normalized = !one_row && (mipmapped || self.has(NORMALIZED_COORDINATES));
        let blends = !one_row && !matches!(number, Number::Unsigned | Number::Signed);
        let colours = number == Number::UnsignedFraction && format.channel_bytes == 1;
        let flags = [
            (flag::NORMALIZED, normalized),
            (flag::LINEAR, blends && self.filter == LINEAR),
            (flag::LINEAR_LEVELS, blends && self.level_filter == LINEAR),
            (flag::SRGB, colours && self.has(SRGB)),
            (flag::SEAMLESS, seamless),
        ];
        let beyond = self.address_modes.map(|mode| match MODES[mode as usize] {
            _ if one_row => Beyond::Border,
            Beyond::Wrap | Beyond::Mirror if !normalized => Beyond::Clamp,
            mode => mode,
        });
        let border = if one_row { [0.0; 4] } else { self.border };
        let mut levels = [Level::default(); MAX_LEVELS];
        levels[..texels.levels.len()].copy_from_slice(&texels.levels);
        Ok(Descriptor {
            role,
            format: format.code,
            number,
            channel_bytes: format.channel_bytes,
            channels: format.channels,
            flags: flags.iter().filter(|it| it.1).map(|it| it.0).sum(),
            beyond,
            layers: texels.layers,
            last_level: texels.levels.len() as u32 - 1,
            level_bias: self.level_bias,
            level_range: self.level_range,
            border: border.map(f32::to_bits),
            levels,
        })
    }
}
