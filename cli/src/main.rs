//! The telewarp command.

fn main() {}
