#![no_main]

use tickstack_fuzz::LOG;

libfuzzer_sys::fuzz_target!(init: LOG.write_corpus(), |input: &[u8]| {
    (LOG.check)(input);
});
