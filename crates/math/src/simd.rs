//! The choice of instruction set, made at run time.

use std::sync::LazyLock;

pub use fearless_simd::Level;

/// Compiles `$kernel` once for each of [`levels`], and runs the copy for `$level`. The library's own macro
/// would compile two more, for processors that are rare by now, and double the time of a build.
macro_rules! dispatch {
    ($level:expr, $simd:pat => $kernel:expr) => {{
        macro_rules! run {
            ($token:expr) => {{
                let token = $token;
                let $simd = token;
                fearless_simd::Simd::vectorize(
                    token,
                    #[inline(always)]
                    || $kernel,
                )
            }};
        }
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512(token) => run!(token),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2(token) => run!(token),
            _ => run!($crate::simd::baseline()),
        }
    }};
}
pub(crate) use dispatch;

/// What every processor of the architecture has: SSE2, NEON, or plain scalar code.
#[inline(always)]
pub(crate) fn baseline() -> impl fearless_simd::Simd {
    #[cfg(target_arch = "x86_64")]
    return Level::baseline().as_sse2().expect("x86-64 has SSE2");
    #[cfg(target_arch = "aarch64")]
    return Level::baseline().as_neon().expect("AArch64 has NEON");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    fearless_simd::Fallback::new()
}

/// The instruction sets that this processor runs, by name, best first.
pub fn levels() -> Vec<(&'static str, Level)> {
    let found = [
        #[cfg(target_arch = "x86_64")]
        Level::new().as_avx512().map(|token| ("avx512", Level::Avx512(token))),
        #[cfg(target_arch = "x86_64")]
        Level::new().as_avx2().map(|token| ("avx2", Level::Avx2(token))),
        Some((if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }, Level::baseline())),
    ];
    found.into_iter().flatten().collect()
}

/// The instruction set of the kernels: the best one, unless `HUSHSUM_SIMD` names another of [`levels`].
pub fn level() -> Level {
    static CHOSEN: LazyLock<Level> = LazyLock::new(|| {
        let wanted = std::env::var("HUSHSUM_SIMD").unwrap_or_default();
        let levels = levels();
        levels.iter().find(|(name, _)| *name == wanted).unwrap_or(&levels[0]).1
    });
    #[cfg(test)]
    if let Some(level) = tests::FORCED.get() {
        return level;
    }
    *CHOSEN
}

/// Compiles plain loops once for each instruction set, and runs the chosen one. The closure and
/// whatever it calls must be `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(loops: impl FnOnce() -> R) -> R {
    dispatch!(level(), _ => loops())
}

#[cfg(test)]
pub(crate) mod tests {
    use std::cell::Cell;

    use super::*;

    thread_local!(pub static FORCED: Cell<Option<Level>> = const { Cell::new(None) });

    /// Runs `kernel` on every instruction set, checks that all agree, and returns the result.
    pub fn on_every_level<R: PartialEq + Send>(kernel: impl Fn() -> R + Sync) -> R {
        let mut results = levels().into_iter().map(|(name, level)| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(2);
            let pool = pool.start_handler(move |_| FORCED.set(Some(level))).build().unwrap();
            (name, pool.install(&kernel))
        });
        let (best, expected) = results.next().unwrap();
        for (name, result) in results {
            assert!(result == expected, "{name} differs from {best}");
        }
        expected
    }
}
