//! The aggregate function calls in an aggregate's `compute`.

use gale_expression::{Call, Expression};
use gale_tuple::format_suggestion;

/// A built-in aggregate function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    /// `count()` returns the number of tuples.
    Count,
    /// `sum(e)` returns the sum of the values.
    Sum,
    /// `min(e)` returns the smallest value.
    Min,
    /// `max(e)` returns the largest value.
    Max,
    /// `avg(e)` returns the arithmetic mean of the values.
    Avg,
    /// `countDistinct(e)` returns the exact number of distinct values.
    CountDistinct,
    /// `approxDistinct(e)` returns an estimate of the number of distinct values.
    ApproxDistinct,
    /// `list(e)` returns all the values.
    List,
    /// `first(e)` returns the value of the earliest tuple.
    First,
    /// `last(e)` returns the value of the latest tuple.
    Last,
    /// `minBy(e, order)` returns the value with the smallest order.
    MinBy,
    /// `maxBy(e, order)` returns the value with the largest order.
    MaxBy,
    /// `stddev(e)` returns the sample standard deviation of the values.
    Stddev,
    /// `approxPercentile(e, fraction)` returns an estimate of a percentile of the values.
    ApproxPercentile {
        /// The fraction. The stored state does not depend on it.
        parts_per_billion: u32,
    },
}

/// A compiled call of an aggregate function, such as `sum(price * 2)`.
pub struct AggregateCall {
    /// The function that is called.
    pub function: FunctionKind,
    /// The compiled argument, or `None` for `count()`.
    pub argument: Option<Expression>,
    /// The compiled second argument of `minBy` or `maxBy`.
    pub order: Option<Expression>,
}

impl AggregateCall {
    /// Compiles the call `source` for tuples that have `fields`.
    pub fn compile(source: &str, fields: &[String]) -> Result<Self, String> {
        let (function, call) = parse_call(source)?;
        let arguments = call.compile_arguments(fields).map_err(|error| error.to_string())?;
        let mut arguments = arguments.into_iter();
        let argument = arguments.next();
        let has_order = matches!(function, FunctionKind::MinBy | FunctionKind::MaxBy);
        Ok(AggregateCall { function, argument, order: arguments.next().filter(|_| has_order) })
    }
}

fn parse_call(source: &str) -> Result<(FunctionKind, Call), String> {
    let call = Call::parse(source).map_err(|error| error.to_string())?.ok_or_else(|| {
        format!("`{source}` is not one call such as `count()` or `sum(price)`; compute with the results in a `map`")
    })?;
    let name = call.function.as_str();
    let Some(function) = FunctionKind::find_by_name(name) else {
        let hint = format_suggestion(name, FunctionKind::ALL.map(FunctionKind::name));
        return Err(format!("unknown aggregate function `{name}`; {hint}"));
    };
    let function = match (function, call.argument_count()) {
        (FunctionKind::Count, 1..) => {
            Err("`count()` takes no argument; to count some tuples, write `sum(condition ? 1 : 0)`"
                .into())
        }
        (FunctionKind::MinBy | FunctionKind::MaxBy, 2) => Ok(function),
        (FunctionKind::MinBy | FunctionKind::MaxBy, _) => Err(format!(
            "`{name}` takes two arguments, the value and its order, as in `{name}(url, millis)`"
        )),
        (FunctionKind::ApproxPercentile { .. }, count) => match call.get_number_literal(1) {
            Some(fraction @ 0.0..=1.0) if count == 2 => Ok(FunctionKind::ApproxPercentile {
                parts_per_billion: (fraction * 1e9).round() as u32,
            }),
            _ => Err(format!(
                "`{name}` takes a value and a literal fraction from 0 to 1, as in `{name}(millis, 0.95)`"
            )),
        },
        (FunctionKind::Count, 0) | (_, 1) => Ok(function),
        _ => Err(format!("`{name}` takes one argument")),
    }?;
    Ok((function, call))
}

impl FunctionKind {
    const ALL: [FunctionKind; 14] = [
        Self::Count,
        Self::Sum,
        Self::Min,
        Self::Max,
        Self::Avg,
        Self::CountDistinct,
        Self::ApproxDistinct,
        Self::List,
        Self::First,
        Self::Last,
        Self::MinBy,
        Self::MaxBy,
        Self::Stddev,
        Self::ApproxPercentile { parts_per_billion: 0 },
    ];

    /// Returns the function that is called `name` in a spec.
    pub fn find_by_name(name: &str) -> Option<FunctionKind> {
        Self::ALL.into_iter().find(|function| function.name() == name)
    }

    /// Returns the function of the call `source`, without compiling its arguments.
    pub fn parse_call(source: &str) -> Result<FunctionKind, String> {
        parse_call(source).map(|(function, _)| function)
    }

    /// Returns whether the function orders its values by event time, or without that by arrival.
    pub fn needs_event_time(self) -> bool {
        matches!(self, Self::First | Self::Last)
    }

    /// Returns the function's name in a spec.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Avg => "avg",
            Self::CountDistinct => "countDistinct",
            Self::ApproxDistinct => "approxDistinct",
            Self::List => "list",
            Self::First => "first",
            Self::Last => "last",
            Self::MinBy => "minBy",
            Self::MaxBy => "maxBy",
            Self::Stddev => "stddev",
            Self::ApproxPercentile { .. } => "approxPercentile",
        }
    }
}
