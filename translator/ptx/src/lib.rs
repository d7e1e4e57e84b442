//! Reads fatbins and PTX.

pub mod syntax;
