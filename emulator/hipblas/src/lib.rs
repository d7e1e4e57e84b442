//! libhipblas.so: hipBLAS's C interface, computed on the host.
