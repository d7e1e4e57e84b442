//! Communicators and collectives, described once for the client and the worker.
