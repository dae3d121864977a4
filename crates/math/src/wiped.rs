//! Memory for secrets, which is zeroed before it is freed.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A vector that is zeroed when dropped, at the speed of `memset`.
///
/// Growing it past its capacity would leave a copy behind, so reserve first.
#[derive(Clone, PartialEq, Eq)]
pub struct Wiped<T: Pod>(Vec<T>);

impl<T: Pod> Wiped<T> {
    /// A vector of `len` zeros.
    pub fn zeros(len: usize) -> Self {
        Self(bytemuck::zeroed_vec(len))
    }

    /// An empty vector with room for `capacity` items.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// The same items, where `more` can be added without leaving a copy.
    pub fn with_room(self, more: usize) -> Self {
        if self.capacity() - self.len() >= more {
            return self;
        }
        let mut roomy = Self::with_capacity(self.len() + more);
        roomy.extend_from_slice(&self);
        roomy
    }

    /// Shortens it, and wipes what is cut off.
    pub fn truncate(&mut self, len: usize) {
        wipe(self.0.get_mut(len..).unwrap_or_default());
        self.0.truncate(len);
    }

    /// Takes the last items off.
    pub fn pop_chunk<const N: usize>(&mut self) -> Option<[T; N]> {
        let chunk = *self.last_chunk()?;
        self.truncate(self.len() - N);
        Some(chunk)
    }

    /// Returns the contents without wiping them. They must be encrypted, or be wiped by their next owner.
    pub fn release(mut self) -> Vec<T> {
        std::mem::take(&mut self.0)
    }
}

impl<T: Pod> Default for Wiped<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Pod> From<Vec<T>> for Wiped<T> {
    fn from(items: Vec<T>) -> Self {
        Self(items)
    }
}

impl<T: Pod> Deref for Wiped<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T: Pod> DerefMut for Wiped<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<T: Pod> AsRef<[T]> for Wiped<T> {
    fn as_ref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Pod> std::fmt::Debug for Wiped<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{} secret items]", self.0.len())
    }
}

/// As plain bytes, whose length does not depend on the secrets, as that of varints would.
impl<T: Pod> Serialize for Wiped<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(&self.0))
    }
}

impl<'de, T: Pod> Deserialize<'de> for Wiped<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        if !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(de::Error::invalid_length(bytes.len(), &"whole items"));
        }
        Ok(bytemuck::pod_collect_to_vec(bytes).into())
    }
}

impl<T: Pod> Drop for Wiped<T> {
    fn drop(&mut self) {
        wipe(&mut self.0);
    }
}

/// Zeroes secrets in a way that the compiler may not remove.
pub fn wipe<T: Pod>(secrets: &mut [T]) {
    bytemuck::fill_zeroes(secrets);
    zeroize::optimization_barrier(secrets);
}
