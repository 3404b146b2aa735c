#![no_main]

use tickstack_fuzz::IPC;

libfuzzer_sys::fuzz_target!(init: IPC.write_corpus(), |input: &[u8]| {
    (IPC.check)(input);
});
