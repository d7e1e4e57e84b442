//! Runs one client's commands on a vendor's back end.
