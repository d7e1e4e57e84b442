//! BLAS routines, each described once for the client and the worker.
