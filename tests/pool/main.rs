//! A whole pool of real processes, and what becomes of its programs when parts of it die
//! or the network fails.

mod cluster;
mod deaths;
mod faults;
mod jobs;
mod network;
mod outages;
mod tenants;
