#![no_main]

use tickstack_fuzz::Q_TEXT;

libfuzzer_sys::fuzz_target!(init: Q_TEXT.write_corpus(), |input: &[u8]| {
    (Q_TEXT.check)(input);
});
