//! Writes Thrift's calls and reads its replies, in the binary protocol or the compact one.

use std::io::Read;

use anyhow::{Result, ensure};
use thrift::TConfiguration;
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TCompactInputProtocol, TCompactOutputProtocol,
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMessageIdentifier, TMessageType,
    TOutputProtocol, TStructIdentifier, TType,
};

const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) type Protocol<'p> = &'p mut dyn TOutputProtocol;

/// Encodes a call of `method`, after the four bytes of length that the framed transport sends.
pub(super) fn encode_request(
    method: &str,
    compact: bool,
    arguments: impl FnOnce(Protocol<'_>) -> thrift::Result<()>,
) -> Result<Vec<u8>> {
    let mut request = vec![0; 4];
    let unlimited = TConfiguration::no_limits();
    let mut out: Box<dyn TOutputProtocol> = match compact {
        true => Box::new(TCompactOutputProtocol::with_config(&mut request, unlimited)),
        false => Box::new(TBinaryOutputProtocol::with_config(&mut request, true, unlimited)),
    };
    out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
    write_struct(&mut *out, arguments)?;
    out.write_message_end()?;
    drop(out);
    let length = (request.len() as u32 - 4).to_be_bytes();
    request[..4].copy_from_slice(&length);
    Ok(request)
}

/// Returns the gateway's message, if the call has failed on the server.
pub(super) fn read_reply(reply: impl Read, compact: bool) -> Result<Option<String>> {
    let limits = TConfiguration::builder()
        .max_string_size(Some(MAX_REPLY_BYTES))
        .max_container_size(Some(MAX_REPLY_BYTES))
        .build()?;
    let reply = reply.take(2 * MAX_REPLY_BYTES as u64);
    let mut reply: Box<dyn TInputProtocol> = match compact {
        true => Box::new(TCompactInputProtocol::with_config(reply, limits)),
        false => Box::new(TBinaryInputProtocol::with_config(reply, true, limits)),
    };
    let wire_type = reply.read_message_begin()?.message_type;
    ensure!(
        matches!(wire_type, TMessageType::Reply | TMessageType::Exception),
        "expected a Thrift reply, got a message of type {wire_type}"
    );
    // Thrift's own exception has its message as field 1. A call's result has a TIOError there,
    // which has its message as field 1.
    let read_message = |reply: &mut dyn TInputProtocol| {
        let bytes = read_first_field(reply, TType::String, |reply| reply.read_bytes())?;
        Ok(bytes.map_or("the exception has no message".into(), |bytes| {
            String::from_utf8_lossy(&bytes).into_owned()
        }))
    };
    let server_error = match wire_type {
        TMessageType::Exception => Some(read_message(&mut *reply)?),
        _ => read_first_field(&mut *reply, TType::Struct, read_message)?,
    };
    reply.read_message_end()?;
    Ok(server_error)
}

/// Reads a struct, and returns its field 1 if that has the type `wire_type`.
fn read_first_field<T>(
    reply: &mut dyn TInputProtocol,
    wire_type: TType,
    read: impl Fn(&mut dyn TInputProtocol) -> thrift::Result<T>,
) -> thrift::Result<Option<T>> {
    reply.read_struct_begin()?;
    let mut found = None;
    loop {
        match reply.read_field_begin()? {
            field if field.field_type == TType::Stop => {
                return reply.read_struct_end().map(|()| found);
            }
            field if (field.id, field.field_type) == (Some(1), wire_type) => {
                found = Some(read(reply)?)
            }
            field => reply.skip(field.field_type)?,
        }
        reply.read_field_end()?;
    }
}

pub(super) fn write_field(
    out: Protocol<'_>,
    id: i16,
    wire_type: TType,
    value: impl FnOnce(Protocol<'_>) -> thrift::Result<()>,
) -> thrift::Result<()> {
    out.write_field_begin(&TFieldIdentifier { name: None, field_type: wire_type, id: Some(id) })?;
    value(out)?;
    out.write_field_end()
}

pub(super) fn write_binary(out: Protocol<'_>, id: i16, bytes: &[u8]) -> thrift::Result<()> {
    write_field(out, id, TType::String, |out| out.write_bytes(bytes))
}

pub(super) fn write_struct(
    out: Protocol<'_>,
    fields: impl FnOnce(Protocol<'_>) -> thrift::Result<()>,
) -> thrift::Result<()> {
    out.write_struct_begin(&TStructIdentifier::new(""))?;
    fields(out)?;
    out.write_field_stop()?;
    out.write_struct_end()
}

/// Writes a field that is a list of structs.
pub(super) fn write_struct_list<T>(
    out: Protocol<'_>,
    id: i16,
    mut items: impl ExactSizeIterator<Item = T>,
    fields: impl Fn(Protocol<'_>, T) -> thrift::Result<()>,
) -> thrift::Result<()> {
    write_field(out, id, TType::List, |out| {
        out.write_list_begin(&TListIdentifier::new(TType::Struct, items.len() as i32))?;
        items.try_for_each(|item| write_struct(out, |out| fields(out, item)))?;
        out.write_list_end()
    })
}

/// Writes the fields that a TColumn and a TColumnValue both start with.
pub(super) fn write_column(out: Protocol<'_>, name: &str) -> thrift::Result<()> {
    let (family, qualifier) = name.split_once(':').unwrap_or((name, ""));
    write_binary(out, 1, family.as_bytes())
        .and_then(|()| write_binary(out, 2, qualifier.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thrift allocates a stated length before it reads, so the buffer shows what it has allocated.
    struct BoundedReader<'a>(&'a [u8]);

    impl Read for BoundedReader<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            assert!(buffer.len() <= MAX_REPLY_BYTES, "a buffer of {} bytes", buffer.len());
            self.0.read(buffer)
        }
    }

    fn encode_reply(
        compact: bool,
        wire_type: TMessageType,
        fields: impl FnOnce(Protocol<'_>) -> thrift::Result<()>,
    ) -> Vec<u8> {
        let mut bytes: Vec<u8> = Vec::new();
        let mut out: Box<dyn TOutputProtocol + '_> = match compact {
            true => Box::new(TCompactOutputProtocol::new(&mut bytes)),
            false => Box::new(TBinaryOutputProtocol::new(&mut bytes, true)),
        };
        out.write_message_begin(&TMessageIdentifier::new("exists", wire_type, 0)).unwrap();
        write_struct(&mut *out, fields).unwrap();
        out.write_message_end().unwrap();
        drop(out);
        bytes
    }

    /// Returns each reply with its expected error message.
    fn build_sample_replies(compact: bool) -> [(Vec<u8>, Option<&'static str>); 5] {
        let void = encode_reply(compact, TMessageType::Reply, |_| Ok(()));
        let found = encode_reply(compact, TMessageType::Reply, |out| {
            write_field(out, 0, TType::Bool, |out| out.write_bool(true))
        });
        let failed = encode_reply(compact, TMessageType::Reply, |out| {
            write_field(out, 1, TType::Struct, |out| {
                write_struct(out, |out| {
                    write_binary(out, 1, "no 热".as_bytes())?;
                    write_field(out, 2, TType::Bool, |out| out.write_bool(false))?;
                    write_struct_list(out, 9, ["a:b", "c"].iter(), |out, name| {
                        write_column(out, name)
                    })
                })
            })
        });
        let without_message = encode_reply(compact, TMessageType::Reply, |out| {
            write_field(out, 1, TType::Struct, |out| write_struct(out, |_| Ok(())))
        });
        let unknown = encode_reply(compact, TMessageType::Exception, |out| {
            write_binary(out, 1, b"no such method")?;
            write_field(out, 2, TType::I32, |out| out.write_i32(1))
        });
        [
            (void, None),
            (found, None),
            (failed, Some("no 热")),
            (without_message, Some("the exception has no message")),
            (unknown, Some("no such method")),
        ]
    }

    #[test]
    fn reply_is_read_to_its_end_and_truncated_reply_is_an_error() {
        for compact in [false, true] {
            for (bytes, server_error) in build_sample_replies(compact) {
                let mut unread = BoundedReader(&bytes);
                assert_eq!(read_reply(&mut unread, compact).unwrap().as_deref(), server_error);
                assert!(unread.0.is_empty());
                assert!(read_reply(BoundedReader(&bytes), !compact).is_err());
                for end in 0..bytes.len() {
                    assert!(read_reply(BoundedReader(&bytes[..end]), compact).is_err());
                }
            }
        }
    }

    #[test]
    fn corrupt_reply_causes_no_panic_and_no_large_allocation() {
        let mut rng = fastrand::Rng::with_seed(1);
        for compact in [false, true] {
            let samples = build_sample_replies(compact).map(|(bytes, _)| bytes);
            for _ in 0..10_000 {
                let bytes = gale_fuzz::mutate(&mut rng, &samples);
                let _ = read_reply(BoundedReader(&bytes), compact);
            }
        }
    }
}
