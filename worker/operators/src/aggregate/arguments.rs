//! Evaluates the arguments of an aggregate's `compute`.

use anyhow::{Result, anyhow};
use gale_expression::Expression;
use gale_spi::{BadTuple, TaskContext};
use gale_topology::graph::{AggregateCall, FunctionKind, Stream};
use gale_topology::spec;
use gale_tuple::{KeyFields, Tuple, Value, Values, Writer};

use super::functions::check_argument;

/// Evaluates the key and the arguments for one input. An aggregate with no function calls has one `list`
/// result, whose arguments are the whole tuples.
pub(super) struct ArgumentEvaluator {
    pub key_fields: KeyFields,
    calls: Vec<(String, AggregateCall)>,
    tuple_order: TupleOrder,
    /// For each result, the encoded arguments of the tuples that were last evaluated.
    pub arguments: Vec<Vec<u8>>,
}

impl ArgumentEvaluator {
    pub fn new(settings: &spec::Aggregate, input: &Stream) -> Result<Self> {
        let compile = |(name, source): (&String, &String)| {
            let call = AggregateCall::compile(source, &input.fields);
            Ok((name.clone(), call.map_err(|error| anyhow!(error))?))
        };
        let calls: Vec<_> = settings.compute.iter().map(compile).collect::<Result<_>>()?;
        Ok(ArgumentEvaluator {
            key_fields: KeyFields::new(input.find_slots(&settings.by)),
            arguments: vec![Vec::new(); calls.len().max(1)],
            calls,
            tuple_order: TupleOrder::EventTime,
        })
    }

    /// Makes `first` and `last` use the arrival order if the tuples of `bolt` may have no event time.
    pub fn with_order_of(mut self, bolt: TaskContext<'_>) -> Self {
        if !bolt.plan.graph.has_only_event_times(bolt.component()) {
            self.tuple_order = TupleOrder::Arrival { time: i64::MIN, sequence_number: 0 };
        }
        self
    }

    /// Creates one evaluator for each of the task's inputs.
    pub fn create_for_inputs(
        context: TaskContext<'_>,
        settings: &spec::Aggregate,
    ) -> Result<Vec<Self>> {
        context
            .inputs()
            .map(|input| Ok(Self::new(settings, input)?.with_order_of(context)))
            .collect()
    }

    pub fn list_functions(&self) -> Vec<FunctionKind> {
        let declared = self.calls.iter().map(|(_, call)| call.function);
        declared.chain(self.calls.is_empty().then_some(FunctionKind::List)).collect()
    }

    /// Replaces `arguments` by those of `tuple`.
    pub fn evaluate_tuple(&mut self, tuple: Tuple<'_>) -> Result<(), BadTuple> {
        let mut result = Ok(());
        self.evaluate_batch(std::iter::once(tuple), &mut |_, error| {
            if result.is_ok() {
                result = Err(error)
            }
        });
        result
    }

    /// Replaces `arguments` by those of `tuples`, one call at a time to keep the loops tight.
    /// `on_error` gets the index of each bad tuple; after any call to it, `arguments` is invalid.
    pub fn evaluate_batch<'t>(
        &mut self,
        tuples: impl Iterator<Item = Tuple<'t>> + Clone,
        on_error: &mut dyn FnMut(usize, BadTuple),
    ) {
        self.arguments.iter_mut().for_each(Vec::clear);
        if self.calls.is_empty() {
            let mut out = Writer::new(&mut self.arguments[0]);
            tuples.clone().for_each(|tuple| out.list(|values| values.encoded(tuple.encoded())));
        }
        for ((name, AggregateCall { function, argument, order }), buffer) in
            self.calls.iter_mut().zip(&mut self.arguments)
        {
            let Some(argument) = argument else { continue };
            let mut out = Writer::new(buffer);
            let mut report_error =
                |index, error: String| on_error(index, format!("{name}: {error}").into());
            if order.is_some() || function.needs_event_time() {
                self.tuple_order.start_batch();
                for (index, tuple) in tuples.clone().enumerate() {
                    if let Err(error) = write_ordered_argument(
                        argument,
                        order.as_mut(),
                        &mut self.tuple_order,
                        tuple,
                        &mut out,
                    ) {
                        report_error(index, error);
                    }
                }
                continue;
            }
            if let Some(field_index) = argument.field_slot() {
                for (index, tuple) in tuples.clone().enumerate() {
                    let field = tuple.field(field_index);
                    let value = Values::new(field).next().unwrap_or(Value::Null);
                    match check_argument(*function, value) {
                        Ok(()) if field.is_empty() => out.value(Value::Null),
                        Ok(()) => out.encoded(field),
                        Err(error) => report_error(index, error),
                    }
                }
                continue;
            }
            for (index, tuple) in tuples.clone().enumerate() {
                let value = argument.eval(tuple).map_err(|error| error.to_string());
                match value.and_then(|value| check_argument(*function, value).map(|()| value)) {
                    Ok(value) => out.value(value),
                    Err(error) => report_error(index, error),
                }
            }
        }
    }
}

/// The order of the tuples for `first` and `last`.
enum TupleOrder {
    EventTime,
    /// A split's tuples pass through one evaluator, whose counter orders them. The clock orders those of
    /// different evaluators, such as one that replaces another.
    Arrival {
        time: i64,
        sequence_number: i64,
    },
}

impl TupleOrder {
    fn start_batch(&mut self) {
        if let TupleOrder::Arrival { time, .. } = self {
            *time = gale_tuple::time::now().max(*time);
        }
    }

    /// Returns the time of the next tuple, and its sequence number if it has one.
    #[inline]
    fn get_position(&mut self, tuple: Tuple<'_>) -> Result<(Value<'static>, Option<i64>), String> {
        match self {
            TupleOrder::EventTime => {
                Ok((Value::Time(tuple.time().ok_or("the tuple has no event time")?), None))
            }
            TupleOrder::Arrival { time, sequence_number } => {
                *sequence_number += 1;
                Ok((Value::Time(*time), Some(*sequence_number)))
            }
        }
    }
}

/// Writes the list of the order, the value and any sequence number, or null if either of the first two
/// is null. Without an `order` expression, `tuple_order` applies.
#[inline]
fn write_ordered_argument(
    value: &mut Expression,
    order: Option<&mut Expression>,
    tuple_order: &mut TupleOrder,
    tuple: Tuple<'_>,
    out: &mut Writer<'_>,
) -> Result<(), String> {
    let (order, sequence_number) = match order {
        Some(order) => (order.eval(tuple).map_err(|error| error.to_string())?, None),
        None => tuple_order.get_position(tuple)?,
    };
    match value.eval(tuple).map_err(|error| error.to_string())? {
        value if value.is_null() || order.is_null() => out.value(Value::Null),
        value => out.list(|items| {
            items.value(order);
            items.value(value);
            sequence_number.into_iter().for_each(|number| items.value(number));
        }),
    }
    Ok(())
}
