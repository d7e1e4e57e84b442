//! The agent that offers one server's GPUs to a pool.
