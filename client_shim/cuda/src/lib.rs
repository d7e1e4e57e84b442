//! libcuda.so.1: the C interface of the shim.
