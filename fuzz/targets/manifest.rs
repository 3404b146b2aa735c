#![no_main]

use tickstack_fuzz::MANIFEST;

libfuzzer_sys::fuzz_target!(init: MANIFEST.write_corpus(), |input: &[u8]| {
    (MANIFEST.check)(input);
});
