//! Reads fatbins and PTX.
