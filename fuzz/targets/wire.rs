#![no_main]

use tickstack_fuzz::WIRE;

libfuzzer_sys::fuzz_target!(init: WIRE.write_corpus(), |input: &[u8]| {
    (WIRE.check)(input);
});
