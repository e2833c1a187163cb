//! Workloads and end-to-end tests.
