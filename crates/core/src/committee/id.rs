//! The numbers of parties, committees and seats, each with its own type so that none can pass for another.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// Declares numbers that count from 0, and that index a list with one item for each.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub usize);

        impl $name {
            /// The first `count` of them.
            pub fn all(count: usize) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
                (0..count).map(Self)
            }
        }

        impl<T> Index<$name> for Vec<T> {
            type Output = T;

            fn index(&self, id: $name) -> &T {
                &self[id.0]
            }
        }

        impl<T> IndexMut<$name> for Vec<T> {
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.0]
            }
        }
    )*};
}

ids! {
    /// A party's position in the roster.
    PartyId,
    /// A committee's number. They count level by level from the leaves, so the root has the last.
    CommitteeId,
    /// A member's position in its committee, which is also the number of its share.
    SeatId,
}

/// One seat of one committee.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The committee.
    pub committee: CommitteeId,
    /// The seat in it.
    pub seat: SeatId,
}
