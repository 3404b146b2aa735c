//! Lets a loop use the widest vector instructions that this processor has. The binary itself assumes none.
#![allow(unsafe_code)]

/// Runs `work`, compiled once for each set of instructions. Only what is inlined gains, so mark the closure
/// `#[inline(always)]`, and write plain loops in it.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        use std::arch::is_x86_feature_detected as has;
        if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
            // SAFETY: the processor has every feature that the function enables.
            return unsafe { with_avx512(work) };
        } else if has!("avx2") {
            // SAFETY: as above.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}
