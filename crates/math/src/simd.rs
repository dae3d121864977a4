//! The choice of instruction set, made at run time.

use std::sync::LazyLock;

pub use fearless_simd::{Level, dispatch};

/// The instruction sets that this processor runs, by name, best first.
pub fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    let found = [
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        best.as_avx512().map(|token| ("avx512", Level::Avx512(token))),
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        best.as_avx2().map(|token| ("avx2", Level::Avx2(token))),
        #[cfg(target_arch = "aarch64")]
        best.as_neon().map(|token| ("neon", Level::Neon(token))),
        Some(("portable", Level::fallback())),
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
