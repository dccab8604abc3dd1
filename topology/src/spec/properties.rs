//! The properties of each kind that validation, planning and the workers depend on.

use std::borrow::Cow;

use super::category::{Category, Sink, Source, Stateful, Stateless, UserCode};
use super::{
    Aggregate, Custom, Decode, Delivery, Duration, FreeForm, Kind, Python, RedisCommand, Window,
    gcd,
};

/// The default number of retries of a tuple on which user code has failed.
const DEFAULT_RETRIES: u32 = 2;

impl Kind {
    /// Returns the decoding settings of a built-in spout.
    pub fn decode(&self) -> Option<&Decode> {
        let Category::Source(_, decode) = self.as_category() else { return None };
        Some(decode)
    }

    /// Returns how often a tuple on which the user's code has failed is retried, or `None` if this is not a
    /// bolt that runs such code.
    pub fn get_max_retries(&self) -> Option<u32> {
        let Category::UserCode(user_code) = self.as_category() else { return None };
        let retries = match user_code {
            UserCode::CustomBolt(custom) => custom.retries,
            UserCode::ShellBolt(shell) => shell.retries,
            UserCode::PythonBolt(python) => python.retries,
            // Its host tracks whole tuple trees, and retries them itself.
            UserCode::Java(_) => return None,
            UserCode::CustomSpout(_) | UserCode::PythonSpout(_) | UserCode::ShellSpout(_) => {
                return None;
            }
        };
        Some(retries.unwrap_or(DEFAULT_RETRIES))
    }

    /// Returns the component's own `config`, which only the user's code has.
    pub fn get_config(&self) -> Option<&FreeForm> {
        match self.as_category() {
            Category::UserCode(UserCode::CustomSpout(custom) | UserCode::CustomBolt(custom))
            | Category::Sink(Sink::Custom(custom)) => custom.config.as_ref(),
            Category::UserCode(UserCode::ShellSpout(shell) | UserCode::ShellBolt(shell)) => {
                shell.config.as_ref()
            }
            Category::UserCode(UserCode::PythonSpout(python) | UserCode::PythonBolt(python)) => {
                python.config.as_ref()
            }
            Category::UserCode(UserCode::Java(java)) => java.config.as_ref(),
            Category::Source(..)
            | Category::Stateless(_)
            | Category::Stateful(_)
            | Category::Sink(_) => None,
        }
    }

    /// Returns the delivery mode of a sink that writes to an external system.
    pub fn delivery(&self) -> Option<Delivery> {
        let Category::Sink(sink) = self.as_category() else { return None };
        match sink {
            Sink::Print | Sink::Reply(_) => Some(Delivery::Immediate),
            Sink::Kafka(sink) => Some(sink.delivery.unwrap_or_default()),
            Sink::Hbase(sink) => Some(sink.delivery),
            Sink::Postgres(sink) => Some(sink.delivery),
            Sink::File(sink) => Some(sink.delivery),
            Sink::Redis(sink) => Some(sink.delivery),
            Sink::Custom(sink) => sink.delivery,
            Sink::Http(_) => Some(Delivery::ExactlyOnce),
            Sink::Discard => None,
        }
    }

    /// Returns whether the component may repeat an effect after a crash, which limits the topology to
    /// at-least-once delivery.
    pub(crate) fn is_at_least_once(&self) -> bool {
        match self.as_category() {
            Category::Source(source, _) => match source {
                // A client that gets no response sends its records again.
                Source::Http(_) => true,
                Source::Postgres(_) => false,
                Source::Generate(_) | Source::File(_) | Source::Redis(_) | Source::Kafka(_) => {
                    false
                }
            },
            // A multilang spout replays unacked tuples, and a multilang bolt is sent its own again.
            Category::UserCode(UserCode::ShellSpout(_) | UserCode::ShellBolt(_)) => true,
            // Only an endpoint that honours the idempotency key ignores a repeated request.
            Category::Sink(Sink::Http(_)) => true,
            Category::UserCode(UserCode::Java(_)) => true,
            Category::Sink(_) => self.delivery() == Some(Delivery::Immediate),
            Category::UserCode(UserCode::CustomSpout(_) | UserCode::CustomBolt(_))
            | Category::UserCode(UserCode::PythonSpout(_) | UserCode::PythonBolt(_))
            | Category::Stateless(_)
            | Category::Stateful(_) => false,
        }
    }

    /// Returns the window of a bolt that has one.
    pub(crate) fn get_window(&self) -> Option<&Window> {
        self.get_time_settings().0
    }

    /// Returns the bolt's window, and the watermark step that its other timers need.
    fn get_time_settings(&self) -> (Option<&Window>, Option<i64>) {
        match self.as_category() {
            Category::Stateful(Stateful::Aggregate(aggregate)) => {
                (aggregate.window.as_ref(), aggregate.ttl.map(Duration::get_ttl_check_interval))
            }
            Category::Stateful(Stateful::Join(join, _)) => {
                (join.window.as_ref(), join.get_timer_step())
            }
            Category::Stateful(Stateful::Dedupe(dedupe)) => {
                (None, dedupe.within.map(Duration::get_ttl_check_interval))
            }
            Category::Stateful(Stateful::Match(settings)) => {
                (None, Some(settings.within.get_watermark_step()))
            }
            Category::UserCode(UserCode::CustomBolt(custom)) => {
                (custom.window.as_ref(), custom.timers.map(Duration::as_micros))
            }
            Category::UserCode(UserCode::PythonBolt(Python { window, timers, ttl, .. })) => {
                let steps =
                    [timers.map(Duration::as_micros), ttl.map(Duration::get_ttl_check_interval)];
                (window.as_ref(), steps.into_iter().flatten().reduce(gcd))
            }
            Category::Stateful(Stateful::Top(_) | Stateful::MergeTop)
            | Category::UserCode(UserCode::PythonSpout(_) | UserCode::Java(_))
            | Category::UserCode(
                UserCode::ShellSpout(_) | UserCode::ShellBolt(_) | UserCode::CustomSpout(_),
            )
            | Category::Source(..)
            | Category::Stateless(_)
            | Category::Sink(_) => (None, None),
        }
    }

    /// Returns the watermark step of a time-based bolt, in microseconds: its windows and timers
    /// fire only at multiples of it.
    pub fn get_watermark_step(&self) -> Option<i64> {
        let (window, timer_step) = self.get_time_settings();
        window.and_then(Window::get_watermark_step).or(timer_step)
    }

    /// Returns the equivalent aggregate. A `custom` or `python` bolt with a window is an aggregate
    /// that collects its tuples and has no other results.
    pub fn to_aggregate(&self) -> Option<Cow<'_, Aggregate>> {
        if let Kind::Aggregate(aggregate) = self {
            return Some(Cow::Borrowed(aggregate));
        }
        let (Kind::CustomBolt(Custom { key, window: window @ Some(_), .. })
        | Kind::PythonBolt(Python { key, window: window @ Some(_), .. })) = self
        else {
            return None;
        };
        Some(Cow::Owned(Aggregate {
            by: key.clone().unwrap_or_default(),
            window: window.clone(),
            ..Aggregate::default()
        }))
    }

    /// Returns whether the bolt receives partial results from each sender instead of tuples.
    pub fn is_pre_aggregated(&self) -> bool {
        self.to_aggregate()
            .is_some_and(|aggregate| aggregate.window.as_ref().is_none_or(Window::is_time_based))
    }

    /// Returns whether the bolt may emit a tuple's results asynchronously. Such a bolt starts a
    /// chain.
    pub fn is_asynchronous(&self) -> bool {
        match self.as_category() {
            Category::Stateless(bolt) => match bolt {
                Stateless::Lookup(_) => true,
                Stateless::Parse(parse) => parse.decode.registry.is_some(),
                Stateless::Filter(_) | Stateless::Map(_) | Stateless::Split(_) => false,
            },
            Category::Sink(Sink::Kafka(sink)) => {
                sink.encode.as_ref().is_some_and(|encode| encode.registry.is_some())
            }
            Category::UserCode(user_code) => match user_code {
                UserCode::PythonBolt(_) | UserCode::ShellBolt(_) => true,
                UserCode::CustomBolt(custom) => custom.window.is_none(),
                UserCode::Java(_) => matches!(self, Kind::JavaBolt(_)),
                UserCode::PythonSpout(_) | UserCode::ShellSpout(_) | UserCode::CustomSpout(_) => {
                    false
                }
            },
            Category::Stateful(bolt) => match bolt {
                Stateful::Dedupe(_) | Stateful::Match(_) => false,
                // It pauses within a batch whose pairs exceed its output limit.
                Stateful::Join(..) => true,
                Stateful::Aggregate(_) | Stateful::Top(_) | Stateful::MergeTop => false,
            },
            Category::Source(..) | Category::Sink(_) => false,
        }
    }

    /// Returns whether the connector can detect that its server has lost data, and so applies
    /// `onDataLoss`.
    pub fn detects_data_loss(&self) -> bool {
        match self.as_category() {
            Category::Source(source, _) => match source {
                Source::Kafka(_) | Source::Redis(_) | Source::Postgres(_) => true,
                Source::File(spout) => spout.follow,
                Source::Generate(_) | Source::Http(_) => false,
            },
            Category::Sink(sink) => match sink {
                Sink::Redis(_) | Sink::Postgres(_) => true,
                Sink::Print
                | Sink::Discard
                | Sink::File(_)
                | Sink::Kafka(_)
                | Sink::Hbase(_)
                | Sink::Http(_)
                | Sink::Reply(_)
                | Sink::Custom(_) => false,
            },
            Category::Stateless(_) | Category::Stateful(_) | Category::UserCode(_) => false,
        }
    }

    /// Returns whether this is a sink whose database stores each tuple twice if the input is read
    /// twice.
    pub fn accumulates_writes(&self) -> bool {
        use RedisCommand::{Hset, Incrby, Lpush, Publish, Rpush, Set, Xadd, Zadd};
        let Category::Sink(sink) = self.as_category() else { return false };
        match sink {
            Sink::Postgres(sink) => sink.key.is_empty(),
            Sink::Custom(sink) => sink.key.is_none(),
            Sink::Redis(sink) => match sink.command {
                Incrby | Lpush | Rpush | Xadd => true,
                Set | Hset | Zadd | Publish => false,
            },
            Sink::Print
            | Sink::Discard
            | Sink::File(_)
            | Sink::Kafka(_)
            | Sink::Hbase(_)
            | Sink::Http(_)
            | Sink::Reply(_) => false,
        }
    }

    /// Returns whether this is a spout that emits the same records again after it has lost its
    /// position.
    pub fn rereads_input(&self) -> bool {
        match self.as_category() {
            Category::Source(source, _) => match source {
                Source::Redis(spout) => spout.stream.is_some(),
                Source::Generate(_) | Source::File(_) | Source::Kafka(_) => true,
                Source::Postgres(_) => true,
                Source::Http(_) => false,
            },
            Category::UserCode(user_code) => match user_code {
                UserCode::CustomSpout(_) | UserCode::PythonSpout(_) => true,
                UserCode::PythonBolt(_)
                | UserCode::ShellSpout(_)
                | UserCode::ShellBolt(_)
                | UserCode::Java(_)
                | UserCode::CustomBolt(_) => false,
            },
            Category::Stateless(_) | Category::Stateful(_) | Category::Sink(_) => false,
        }
    }

    /// Returns whether this is a user's bolt that processes single tuples, so that checkpoints can hold
    /// its unprocessed input. Built-in bolts handle their own outages, and a window has no single tuple.
    pub fn retains_input(&self) -> bool {
        self.get_max_retries().is_some() && self.to_aggregate().is_none()
    }

    /// Returns whether this is a `java`, `python`, `shell` or `custom` component.
    pub fn is_user_code(&self) -> bool {
        matches!(self.as_category(), Category::UserCode(_))
    }

    /// Returns the reason why the component is limited to one task, if it is.
    pub fn get_single_task_reason(&self) -> Option<&'static str> {
        match self.as_category() {
            Category::Source(source, _) => match source {
                Source::File(spout) => spout
                    .follow
                    .then_some("a `file` spout with `follow: true` has exactly one task"),
                Source::Redis(spout) => spout
                    .stream
                    .as_ref()
                    .map(|_| "a `redis` spout with a `stream` has exactly one task"),
                Source::Postgres(_) => Some("a `postgres` spout has exactly one task"),
                Source::Generate(_) | Source::Kafka(_) | Source::Http(_) => None,
            },
            Category::Stateful(bolt) => match bolt {
                Stateful::Dedupe(_) | Stateful::Match(_) => None,
                Stateful::MergeTop => Some("a `mergeTop` has exactly one task"),
                Stateful::Aggregate(_) | Stateful::Top(_) | Stateful::Join(..) => None,
            },
            Category::Stateless(_) | Category::Sink(_) | Category::UserCode(_) => None,
        }
    }
}
