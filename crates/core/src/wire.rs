//! Encodes messages as bytes, in the postcard format.

use serde::{Deserialize, Serialize};

/// Encodes a message into a buffer with room for an authentication tag, which is never regrown, so
/// that no stray copy of a secret stays behind.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let buffer = Vec::with_capacity(encoded_len(message) + SPARE);
    postcard::to_io(message, buffer).expect("messages are plain data")
}

/// The spare capacity that lets a channel seal a message in place.
pub const SPARE: usize = 48;

/// The length of [`encode`]'s result.
pub fn encoded_len(message: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default())
        .expect("messages are plain data")
}

/// Decodes a whole message; trailing bytes make it invalid.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    let (message, rest) = postcard::take_from_bytes(bytes).ok()?;
    rest.is_empty().then_some(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_message_decodes() {
        let bytes = encode(&(300u32, "text"));
        assert_eq!(decode(&bytes), Some((300u32, "text")));
        assert_eq!(decode::<(u32, &str)>(&bytes[..bytes.len() - 1]), None);
        assert_eq!(decode::<(u32, &str)>(&[&bytes[..], &[0]].concat()), None);
    }
}
