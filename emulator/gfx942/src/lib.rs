//! An interpreter for MI300X machine code.
