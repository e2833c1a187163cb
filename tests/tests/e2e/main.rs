//! End-to-end tests: the real binary, on the running kernel, watching workloads that the test starts.
//!
//! `cargo xtask vm` runs them in guests too, with exceptions that go by a test's path.
//! `host::` and `recordings::` tests need no other kernel, `pmu::` tests need the guest that has hardware counters,
//! `package::` tests the one that has systemd, and `lockdown::` tests one that they can spoil.
//! The ignored ones change the whole machine, so they run in guests alone.

mod abuse;
mod blame;
mod counters;
mod disasm;
mod events;
mod exits;
mod failures;
mod identity;
mod memory;
mod offcpu;
mod outputs;
mod package;
mod pages;
mod pods;
mod profile;
mod quotas;
mod recordings;
mod released;
mod reports;
mod requests;
mod room;
mod selection;
mod service;
mod standing;
mod states;
mod thrashing;
mod why;
