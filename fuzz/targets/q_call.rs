#![no_main]

use tickstack_fuzz::Q_CALL;

libfuzzer_sys::fuzz_target!(init: Q_CALL.write_corpus(), |input: &[u8]| {
    (Q_CALL.check)(input);
});
