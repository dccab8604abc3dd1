//! Decodes a spout's dead letters again, with its current `decode` and `eventTime` settings.

use anyhow::{Context as _, Result};
use gale_spi::{BadTuple, Input, Operator, Origin, Output, TaskContext};
use gale_tuple::time::now;
use gale_tuple::{Batch, Tuple, Value, Writer};

use super::timestamps::{SplitContext, TimestampAssigner};
use gale_formats::Decoder;

/// Implements [`gale_spi::ComponentFactory::create_replay_decoder`].
pub fn create_replay_decoder(spout: TaskContext<'_>) -> Result<Box<dyn Operator>> {
    let component = spout.component();
    Ok(Box::new(ReplayDecoder {
        fields: component.streams.first().context("the spout has no stream")?.fields.clone(),
        decoder: component.kind.decode().map(Decoder::new).transpose()?,
        assigner: component
            .event_time
            .as_ref()
            .map(|time| TimestampAssigner::new(spout, time))
            .transpose()?,
        needs_timestamps: spout.plan.graph.get_watermark_step(spout.component_index).is_some(),
    }))
}

struct ReplayDecoder {
    fields: Vec<String>,
    decoder: Option<Decoder>,
    assigner: Option<TimestampAssigner>,
    needs_timestamps: bool,
}

impl Operator for ReplayDecoder {
    fn execute(
        &mut self,
        _: Input<'_>,
        dead_letter: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let mut row = Vec::new();
        let mut fields = Writer::new(&mut row);
        match (dead_letter.get(0), Origin::read(dead_letter.get(1)), &mut self.decoder) {
            (Value::Map(tuple), Origin::Decoded, _) => {
                for name in &self.fields {
                    fields.value(
                        tuple
                            .get(name.as_str().into())
                            .ok_or_else(|| format!("the tuple has no field `{name}`"))?,
                    );
                }
            }
            (record, Origin::Record { header, more }, Some(decoder)) => {
                if !header.is_empty() {
                    decoder.read_header(header)?;
                }
                decoder.decode(record.as_bytes().unwrap_or_default(), &mut fields)?;
                fields.encoded(more);
            }
            _ => return Err("the spout no longer decodes records".into()),
        }
        if Tuple::new(&row).values().count() != self.fields.len() {
            return Err("the spout's metadata fields have changed since the record was read".into());
        }
        out.set_time((self.needs_timestamps && self.assigner.is_none()).then(now));
        out.rows().push_tuple(Tuple::new(&row));
        Ok(())
    }

    fn reject(&mut self, reason: &str, _: Input<'_>, dead_letter: Tuple<'_>, out: &mut Output) {
        let (origin, reason) =
            (Origin::read(dead_letter.get(1)), format!("when replayed: {reason}"));
        out.reject_from(origin, &reason, |tuple| tuple.value(dead_letter.get(0)));
    }

    fn execute_batch(&mut self, input: Input<'_>, dead_letters: &Batch, out: &mut Output) {
        for dead_letter in dead_letters.iter() {
            if let Err(BadTuple(reason)) = self.execute(input, dead_letter, out) {
                self.reject(&reason, input, dead_letter, out);
            }
        }
        if let Some(assigner) = &mut self.assigner {
            assigner.assign(out, SplitContext { now: now(), ..SplitContext::default() }, |_| {});
        }
    }
}
