//! A frame is a length, a CRC-32 and one JSON message. Both numbers are little-endian `u32`s.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use serde::{Serialize, de::DeserializeOwned};

/// The most bytes that one message may have.
pub const LIMIT: usize = 64 << 20;
const HEADER: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a message was damaged on its way")]
    Damaged,
    #[error("the connection closed in the middle of a message")]
    Cut,
    #[error("a message is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

/// Appends a frame to `out`, which is left as it was on an error.
pub fn encode(message: &impl Serialize, out: &mut Vec<u8>) -> Result<(), WireError> {
    let start = out.len();
    out.extend([0; HEADER]);
    serde_json::to_writer(&mut *out, message).inspect_err(|_| out.truncate(start))?;
    let (mut header, body) = out[start..].split_at_mut(HEADER);
    let size = body.len();
    if size > LIMIT {
        out.truncate(start);
        return Err(WireError::TooLarge { size, limit: LIMIT });
    }
    header.put_u32_le(size as u32);
    header.put_u32_le(crc32fast::hash(body));
    Ok(())
}

/// Takes one message off the front of `buffer`, if a whole one is there.
pub fn decode<T: DeserializeOwned>(buffer: &mut BytesMut, limit: usize) -> Result<Option<T>, WireError> {
    let Some(mut header) = buffer.get(..HEADER) else { return Ok(None) };
    let (size, crc) = (header.get_u32_le() as usize, header.get_u32_le());
    if size > limit {
        return Err(WireError::TooLarge { size, limit });
    }
    let Some(body) = buffer.get(HEADER..HEADER + size) else { return Ok(None) };
    if crc32fast::hash(body) != crc {
        return Err(WireError::Damaged);
    }
    let message = serde_json::from_str(str::from_utf8(body).map_err(|_| WireError::Damaged)?)?;
    buffer.advance(HEADER + size);
    Ok(Some(message))
}

/// What it means that the stream ended with `buffer` unread.
pub fn at_end<T>(buffer: &BytesMut) -> Result<Option<T>, WireError> {
    if buffer.is_empty() { Ok(None) } else { Err(WireError::Cut) }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;

    /// The messages in `stream`, and whether it ended cleanly.
    fn read(stream: &[u8]) -> (Vec<String>, bool) {
        let (mut buffer, mut messages) = (BytesMut::from(stream), Vec::new());
        loop {
            match decode(&mut buffer, LIMIT) {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => return (messages, at_end::<()>(&buffer).is_ok()),
                Err(_) => return (messages, false),
            }
        }
    }

    fn write(messages: &[String]) -> Vec<u8> {
        let mut stream = Vec::new();
        messages.iter().for_each(|message| encode(message, &mut stream).unwrap());
        stream
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(512))]

        #[test]
        fn a_cut_stream_gives_a_prefix_and_is_clean_only_between_frames(
            sent in vec(".{0,40}", 1..6), cut in any::<Index>()
        ) {
            let stream = write(&sent);
            let cut = cut.index(stream.len() + 1);
            let (got, clean) = read(&stream[..cut]);
            prop_assert!(sent.starts_with(&got));
            prop_assert_eq!(clean, write(&got).len() == cut);
        }

        #[test]
        fn a_flipped_bit_is_an_error_and_never_another_message(
            sent in vec(".{0,40}", 1..6), at in any::<Index>(), bit in 0..8u8
        ) {
            let mut stream = write(&sent);
            *at.get_mut(&mut stream) ^= 1 << bit;
            let (got, clean) = read(&stream);
            prop_assert!(!clean && got.len() < sent.len() && sent.starts_with(&got));
        }

        #[test]
        fn garbage_is_an_error(garbage in vec(any::<u8>(), 1..200)) {
            prop_assert_eq!(read(&garbage), (Vec::new(), false));
        }
    }
}
