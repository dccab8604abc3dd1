use gale_tuple::{Value, Writer};

/// The stage at which a bad tuple failed, which determines how it is replayed. Dead letters store it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    /// A tuple that cannot be replayed, because it is a result or has partly taken effect.
    NotReplayable,
    /// A record that a spout could not decode.
    Record {
        /// The header of the record's CSV file, or empty.
        header: &'a [u8],
        /// The encoded fields that the spout adds to those of the record.
        more: &'a [u8],
    },
    /// A spout's tuple whose time could not be read.
    Decoded,
    /// An input tuple of a bolt.
    Input {
        /// The index of the input, as in [`crate::Input::index`].
        index: usize,
        /// The tuple's time.
        time: Option<i64>,
    },
    /// The encoded row that a sink had staged.
    Staged(&'a [u8]),
}

impl<'a> Origin<'a> {
    /// Encodes the origin as one value. The tags are part of the stored format.
    pub fn write(self, out: &mut Writer<'_>) {
        let values: &[Value<'_>] = match self {
            Origin::NotReplayable => &[],
            Origin::Record { header, more } => {
                &["record".into(), Value::Bytes(header), Value::Bytes(more)]
            }
            Origin::Decoded => &["decoded".into()],
            Origin::Input { index, time } => {
                &["input".into(), Value::Int(index as i64), time.map_or(Value::Null, Value::Time)]
            }
            Origin::Staged(row) => &["staged".into(), Value::Bytes(row)],
        };
        out.list(|list| values.iter().for_each(|value| list.value(*value)));
    }

    /// Decodes the value that [`Origin::write`] has written.
    pub fn read(value: Value<'a>) -> Self {
        let Value::List(list) = value else { return Origin::NotReplayable };
        let [kind, first, second] = [0, 1, 2].map(|index| list.as_tuple().get(index));
        match (kind.as_str(), first, second) {
            (Some("record"), Value::Bytes(header), Value::Bytes(more)) => {
                Origin::Record { header, more }
            }
            (Some("decoded"), ..) => Origin::Decoded,
            (Some("input"), Value::Int(index), time) => {
                Origin::Input { index: index as usize, time: time.as_time() }
            }
            (Some("staged"), Value::Bytes(row), _) => Origin::Staged(row),
            _ => Origin::NotReplayable,
        }
    }
}
