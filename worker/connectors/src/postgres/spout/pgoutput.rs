//! Parses the messages of a replication stream with version 1 of `pgoutput`. It does no I/O.

use anyhow::{Context, Result, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell<'a> {
    Null,
    /// A value that is stored out of line (TOAST), and that the update has not changed.
    Unchanged,
    Text(&'a [u8]),
}

/// The validated cells of a row, in the order of its relation's columns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    pub fn iterate_cells(self) -> impl Iterator<Item = Cell<'a>> {
        let mut cursor = Cursor(self.0);
        std::iter::from_fn(move || (!cursor.0.is_empty()).then(|| cursor.read_cell().ok())?)
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct RelationColumn<'a> {
    pub name: &'a [u8],
    pub type_id: u32,
    /// Whether the column is part of the replica identity, so that an old row has its value.
    pub is_identity: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Message<'a> {
    /// The server has sent all transactions that committed before `lsn`, or is sending the last one.
    Keepalive {
        lsn: u64,
    },
    Begin {
        commit_lsn: u64,
        transaction_id: u32,
    },
    Commit {
        end_lsn: u64,
    },
    Relation {
        id: u32,
        columns: Vec<RelationColumn<'a>>,
    },
    /// An insert, an update or a delete. An update has `old` only if its replica identity is needed.
    Change {
        relation: u32,
        old: Option<Row<'a>>,
        new: Option<Row<'a>>,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// The name of a type or of an origin.
    Ignored,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn read_bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).context("the message ends early")
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.read_bytes(N)?.try_into()?)
    }

    fn read_u8(&mut self) -> Result<u8> {
        self.read_array().map(u8::from_be_bytes)
    }

    fn read_u32(&mut self) -> Result<u32> {
        self.read_array().map(u32::from_be_bytes)
    }

    fn read_u64(&mut self) -> Result<u64> {
        self.read_array().map(u64::from_be_bytes)
    }

    fn read_string(&mut self) -> Result<&'a [u8]> {
        let length = memchr::memchr(0, self.0).context("a name has no terminator")?;
        Ok(&self.read_bytes(length + 1)?[..length])
    }

    fn read_cell(&mut self) -> Result<Cell<'a>> {
        Ok(match self.read_u8()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => {
                let length = self.read_u32()?;
                Cell::Text(self.read_bytes(length as usize)?)
            }
            other => bail!("a cell has the unknown type {other}"),
        })
    }

    fn read_row(&mut self) -> Result<Row<'a>> {
        let cell_count = u16::from_be_bytes(self.read_array()?);
        let cells = self.0;
        for _ in 0..cell_count {
            self.read_cell()?;
        }
        Ok(Row(&cells[..cells.len() - self.0.len()]))
    }

    /// Reads a row if the next byte is one of `tags`.
    fn read_tagged_row(&mut self, tags: &[u8]) -> Result<Option<Row<'a>>> {
        if !self.0.first().is_some_and(|tag| tags.contains(tag)) {
            return Ok(None);
        }
        self.read_u8()?;
        self.read_row().map(Some)
    }

    fn read_relation(&mut self) -> Result<Message<'a>> {
        let id = self.read_u32()?;
        // The schema, the name, and the kind of replica identity.
        self.read_string()?;
        self.read_string()?;
        self.read_u8()?;
        let columns = (0..u16::from_be_bytes(self.read_array()?)).map(|_| {
            let is_identity = self.read_u8()? & 1 == 1;
            let (name, type_id, _modifier) =
                (self.read_string()?, self.read_u32()?, self.read_u32()?);
            Ok(RelationColumn { name, type_id, is_identity })
        });
        Ok(Message::Relation { id, columns: columns.collect::<Result<_>>()? })
    }
}

/// Parses the content of one CopyData message.
pub(super) fn parse_message(data: &[u8]) -> Result<Message<'_>> {
    let mut cursor = Cursor(data);
    match cursor.read_u8()? {
        b'k' => return Ok(Message::Keepalive { lsn: cursor.read_u64()? }),
        // Two LSNs and a time precede the plugin's message.
        b'w' => cursor.read_bytes(24)?,
        other => bail!("the message has the unknown type {other}"),
    };
    Ok(match cursor.read_u8()? {
        b'B' => {
            let (commit_lsn, _time) = (cursor.read_u64()?, cursor.read_u64()?);
            Message::Begin { commit_lsn, transaction_id: cursor.read_u32()? }
        }
        b'C' => {
            let (_flags, _commit_lsn) = (cursor.read_u8()?, cursor.read_u64()?);
            Message::Commit { end_lsn: cursor.read_u64()? }
        }
        b'R' => cursor.read_relation()?,
        tag @ (b'I' | b'U' | b'D') => {
            let relation = cursor.read_u32()?;
            match (tag, cursor.read_tagged_row(b"KO")?, cursor.read_tagged_row(b"N")?) {
                (b'I' | b'U', old, new @ Some(_)) | (b'D', old @ Some(_), new @ None) => {
                    Message::Change { relation, old, new }
                }
                _ => bail!("a change lacks its row"),
            }
        }
        b'T' => {
            let (count, _options) = (cursor.read_u32()?, cursor.read_u8()?);
            Message::Truncate {
                relations: (0..count).map(|_| cursor.read_u32()).collect::<Result<_>>()?,
            }
        }
        b'Y' | b'O' => Message::Ignored,
        other => bail!("the `pgoutput` message has the unknown type {other}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";

    fn wrap_message(message: &[u8]) -> Vec<u8> {
        [b"w", &[0; 24][..], message].concat()
    }

    #[test]
    fn an_update_has_its_old_key_and_its_unchanged_cells() {
        let data = wrap_message(UPDATE);
        let Ok(Message::Change { relation: 7, old: Some(old), new: Some(new) }) =
            parse_message(&data)
        else {
            panic!("the update was not parsed");
        };
        assert!(old.iterate_cells().eq([Cell::Text(b"1"), Cell::Null]));
        assert!(new.iterate_cells().eq([Cell::Text(b"2"), Cell::Unchanged]));
    }

    #[test]
    fn a_damaged_message_is_parsed_or_refused_without_a_panic() {
        let samples = [
            UPDATE,
            b"D\0\0\0\x07O\0\x01t\0\0\0\x011",
            b"R\0\0\0\x07public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
            b"T\0\0\0\x01\0\0\0\0\x07",
            &[b'B'; 21],
            &[b'C'; 26],
        ]
        .map(wrap_message);
        assert!(samples.iter().all(|sample| parse_message(sample).is_ok()));
        let mut rng = fastrand::Rng::with_seed(1);
        let mut error_count = 0;
        for _ in 0..50_000 {
            let data = gale_fuzz::mutate(&mut rng, &samples);
            match parse_message(&data) {
                Ok(Message::Change { old, new, .. }) => {
                    assert!(
                        old.into_iter().chain(new).flat_map(Row::iterate_cells).count()
                            < data.len()
                    );
                }
                Ok(_) => {}
                Err(_) => error_count += 1,
            }
        }
        assert!((1..50_000).contains(&error_count));
    }
}
