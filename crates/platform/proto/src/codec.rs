//! Decodes untrusted protobuf. Two encoded bytes can decode to a struct of a hundred bytes, so
//! limiting a request's length is not enough to limit memory.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message};
use tonic::Status;
use tonic::codec::{self, DecodeBuf};
use tonic_prost::ProstEncoder;

/// The most top-level fields that a message may have, counting each item of a repeated field.
const MAX_ITEMS: usize = 500_000;

/// Why a message was not decoded.
#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    /// The decoded message would take too much memory.
    #[error("the request has over {MAX_ITEMS} items, the limit; split it")]
    TooManyItems,
    /// The bytes are not a message of the expected type.
    #[error(transparent)]
    Malformed(#[from] DecodeError),
}

/// Decodes a message, after checking the number of its top-level fields and repeated items.
pub fn decode_untrusted<M: Message + Default>(bytes: Bytes) -> Result<M, Undecodable> {
    let mut rest = &*bytes;
    for _ in 0..=MAX_ITEMS {
        if rest.is_empty() {
            return Ok(M::decode(bytes)?);
        }
        let (tag, wire_type) = decode_key(&mut rest)?;
        skip_field(wire_type, tag, &mut rest, DecodeContext::default())?;
    }
    Err(Undecodable::TooManyItems)
}

/// The codec of the generated gRPC services, which decodes with [`decode_untrusted`].
#[derive(Default)]
pub(crate) struct Codec<Out, In>(PhantomData<(Out, In)>);

pub(crate) struct Decoder<In>(PhantomData<In>);

impl<Out: Message + 'static, In: Message + Default + 'static> codec::Codec for Codec<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = Decoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self::Decoder {
        Decoder(PhantomData)
    }
}

impl<In: Message + Default> codec::Decoder for Decoder<In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let decoded = decode_untrusted(buffer.copy_to_bytes(buffer.remaining()));
        decoded.map(Some).map_err(|error| Status::invalid_argument(error.to_string()))
    }
}
