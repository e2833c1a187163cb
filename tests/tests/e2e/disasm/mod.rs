//! `tracer disasm`. Every test needs the host's compilers and binutils.

mod host;
