#![no_main]

use tickstack_fuzz::COLUMN;

libfuzzer_sys::fuzz_target!(init: COLUMN.write_corpus(), |input: &[u8]| {
    (COLUMN.check)(input);
});
