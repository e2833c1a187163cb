#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tracer::fuzz::v8_heap(data));
