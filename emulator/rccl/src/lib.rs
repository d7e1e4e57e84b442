//! librccl.so: RCCL's C interface, over shared memory and sockets.
