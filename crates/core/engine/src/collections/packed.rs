//! Packs values into bytes, for state that is seldom read again. A packed number takes 9 bytes,
//! where a `Value` takes 16.

use portent_event::Value;

/// The tag byte before a packed integer.
const INT: u8 = 0;
/// The tag byte before a packed double.
const DOUBLE: u8 = 1;
/// The tag byte before any other value, which is encoded with postcard.
const OTHER: u8 = 2;

#[inline(always)]
pub(crate) fn pack(value: &Value, bytes: &mut Vec<u8>) {
    let (tag, word) = match *value {
        Value::Int(whole) => (INT, whole.to_le_bytes()),
        Value::Double(number) => (DOUBLE, number.to_le_bytes()),
        _ => return pack_other(value, bytes),
    };
    let mut packed = [tag; 9];
    packed[1..].copy_from_slice(&word);
    bytes.extend_from_slice(&packed);
}

#[cold]
fn pack_other(value: &Value, bytes: &mut Vec<u8>) {
    bytes.push(OTHER);
    postcard::to_io(value, bytes).expect("a value fits in memory");
}

/// Removes a [packed](pack) value from the front of `bytes`, and stores it in `into`. Writing in
/// place is faster than returning the value for the caller to copy.
#[inline(always)]
pub(crate) fn unpack(bytes: &mut &[u8], into: &mut Value) {
    match take(bytes) {
        [INT] => *into = Value::Int(i64::from_le_bytes(take(bytes))),
        [DOUBLE] if let Value::Double(number) = into => *number = f64::from_le_bytes(take(bytes)),
        [DOUBLE] => *into = Value::Double(f64::from_le_bytes(take(bytes))),
        _ => *into = unpack_other(bytes),
    }
}

#[cold]
fn unpack_other(bytes: &mut &[u8]) -> Value {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).expect("it was packed here");
    value
}

/// Removes the first `N` bytes from `bytes`, and returns them.
#[inline(always)]
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let chunk;
    (chunk, *bytes) = bytes.split_first_chunk().expect("it was packed here");
    *chunk
}
