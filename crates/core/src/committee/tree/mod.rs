//! The way between committees. Totals go up while they are still shared, and the verdict comes down.
//!
//! Neither direction needs a round timer or a reply. What a receiver gets from all members of another committee is
//! a word of a Reed-Solomon code, so it decodes as soon as enough shares agree, whatever the faulty members send.

mod down;
mod up;

pub use down::{FromParent, verdict_share};
pub use up::{Claim, FromChildren, Liars, reshare};
