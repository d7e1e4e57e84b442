//! The largest arrays and textures of compute capability 8.6.

/// For each axis, its `CUdevice_attribute` and its limit. An axis that has none is left out.
pub(crate) type Limits = &'static [(u32, u32)];

const K: u32 = 1024;

pub(super) const TEXTURE_1D: Limits = &[(21, 128 * K)];
pub(super) const TEXTURE_2D: Limits = &[(22, 128 * K), (23, 64 * K)];
pub(super) const TEXTURE_3D: Limits = &[(24, 16 * K), (25, 16 * K), (26, 16 * K)];
pub(super) const TEXTURE_3D_DEEP: Limits = &[(47, 8 * K), (48, 8 * K), (49, 32 * K)];
pub(super) const TEXTURE_1D_LAYERED: Limits = &[(42, 32 * K), (42, 32 * K), (43, 2 * K)];
pub(super) const TEXTURE_2D_LAYERED: Limits = &[(27, 32 * K), (28, 32 * K), (29, 2 * K)];
pub(super) const TEXTURE_CUBE: Limits = &[(52, 32 * K)];
pub(super) const TEXTURE_CUBE_LAYERED: Limits = &[(53, 32 * K), (53, 32 * K), (54, 2046)];
pub(super) const SURFACE_1D: Limits = &[(55, 32 * K)];
pub(super) const SURFACE_2D: Limits = &[(56, 128 * K), (57, 64 * K)];
pub(super) const SURFACE_3D: Limits = &[(58, 16 * K), (59, 16 * K), (60, 16 * K)];
pub(super) const SURFACE_1D_LAYERED: Limits = &[(61, 32 * K), (61, 32 * K), (62, 2 * K)];
pub(super) const SURFACE_2D_LAYERED: Limits = &[(63, 32 * K), (64, 32 * K), (65, 2 * K)];
pub(super) const SURFACE_CUBE: Limits = &[(66, 32 * K)];
pub(super) const SURFACE_CUBE_LAYERED: Limits = &[(67, 32 * K), (67, 32 * K), (68, 2046)];
pub(super) const GATHER: Limits = &[(45, 32 * K), (46, 32 * K)];
pub(super) const MIPMAPPED_1D: Limits = &[(77, 32 * K)];
pub(super) const MIPMAPPED_2D: Limits = &[(73, 32 * K), (74, 32 * K)];
pub(crate) const LINEAR: Limits = &[(69, LINEAR_TEXELS)];
/// The third is the pitch, in bytes.
pub(crate) const PITCHED: Limits = &[
    (70, 128 * K),
    (71, 65_000),
    (72, 2 * K * K - PITCH_ALIGNMENT),
];

/// The texels of a texture in linear memory.
pub const LINEAR_TEXELS: u32 = 1 << 28;
/// What the pitch of a texture in linear memory is a multiple of.
pub const PITCH_ALIGNMENT: u32 = 32;

const ALL: &[Limits] = &[
    TEXTURE_1D,
    TEXTURE_2D,
    TEXTURE_3D,
    TEXTURE_3D_DEEP,
    TEXTURE_1D_LAYERED,
    TEXTURE_2D_LAYERED,
    TEXTURE_CUBE,
    TEXTURE_CUBE_LAYERED,
    SURFACE_1D,
    SURFACE_2D,
    SURFACE_3D,
    SURFACE_1D_LAYERED,
    SURFACE_2D_LAYERED,
    SURFACE_CUBE,
    SURFACE_CUBE_LAYERED,
    GATHER,
    MIPMAPPED_1D,
    MIPMAPPED_2D,
    LINEAR,
    PITCHED,
];

/// The value of a device attribute, if it is one of these limits.
pub(crate) fn attribute(number: u32) -> Option<u32> {
    let mut all = ALL.iter().copied().flatten();
    all.find(|row| row.0 == number).map(|row| row.1)
}

/// Whether a size keeps to limits.
pub(crate) fn allow(limits: Limits, size: [u64; 3]) -> bool {
    (limits.iter().zip(size)).all(|(&(_, most), size)| size <= most.into())
}
