//! Tests of the traces.
