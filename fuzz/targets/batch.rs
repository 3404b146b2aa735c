#![no_main]

use tickstack_fuzz::BATCH;

libfuzzer_sys::fuzz_target!(init: BATCH.write_corpus(), |input: &[u8]| {
    (BATCH.check)(input);
});
