//! The layout of the kernel maps, and the state machine.
#![no_std]
