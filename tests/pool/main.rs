//! A whole pool of real processes, and what becomes of its programs when parts of it die.

mod cluster;
mod deaths;
mod jobs;
mod outages;
mod tenants;
