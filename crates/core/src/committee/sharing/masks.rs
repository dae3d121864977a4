//! Shares of rows that nobody knows, which hide other rows when those are handed up or opened.

use bytemuck::Pod;
use hushsum_math::{Elements, Wiped};
use serde::{Deserialize, Serialize};

/// A member's shares of the masks that are left. Taking one removes it, since two rows under one mask would show
/// their difference. All members take them in the same order.
#[derive(Debug, Serialize, Deserialize)]
pub struct Masks {
    pub(super) random: Elements,
    pub(super) zero: Elements,
}

impl Masks {
    /// Uniform rows of the code's degree.
    pub fn take_random<E: Pod>(&mut self, rows: usize) -> Wiped<E> {
        self.random.split_off_last(rows)
    }

    /// Rows of twice that degree, which are zero in every slot and otherwise uniform.
    pub fn take_zero<E: Pod>(&mut self, rows: usize) -> Wiped<E> {
        self.zero.split_off_last(rows)
    }
}
