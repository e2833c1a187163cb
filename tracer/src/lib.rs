//! Where each process's time went, and who took it.
