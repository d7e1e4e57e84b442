//! Places sessions on a pool's nodes.
