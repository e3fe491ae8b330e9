//! The encoding of state that only the matcher reads.

/// Encodes state in postcard.
pub(crate) fn encode(state: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_io(state, Vec::new()).expect(ENCODABLE)
}

/// The `expect` message for encoding the matcher's state, which cannot fail.
pub(crate) const ENCODABLE: &str = "the matcher's state holds nothing that postcard refuses";
