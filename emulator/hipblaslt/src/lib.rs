//! libhipblaslt.so: hipBLASLt's C interface, computed on the host.
