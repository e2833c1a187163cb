//! The pages and the flame graph, in a browser.

mod host;
