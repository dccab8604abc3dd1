use gale_tuple::Tuple;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BadTuple, Input, Output, Result};

/// A bolt with a state for each value of its `custom.key`. Gale saves the states that have changed,
/// and moves them with their keys.
///
/// ```
/// use gale_api::{BadTuple, Input, Key, KeyedBolt, Output};
/// use gale_tuple::Tuple;
///
/// struct Count;
///
/// impl KeyedBolt for Count {
///     type State = i64;
///
///     fn execute(&mut self, key: &mut Key<i64>, _: Input, _: Tuple, out: &mut Output) -> Result<(), BadTuple> {
///         *key.state_mut() += 1;
///         out.emit([key.fields.get(0), (*key.state()).into()]);
///         Ok(())
///     }
/// }
/// ```
pub trait KeyedBolt: Send {
    /// The state of one key. It is stored as MessagePack with field names, so a new field needs only
    /// `#[serde(default)]`.
    type State: Clone + Default + Serialize + DeserializeOwned + Send;

    /// Processes one tuple, as [`crate::Bolt::execute`] does. An error or a panic also rolls back the
    /// changes to `key`.
    fn execute(
        &mut self,
        key: &mut Key<'_, Self::State>,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple>;

    /// Runs when the watermark reaches the `time` of the key's timer, or the input ends.
    fn timer(
        &mut self,
        _key: &mut Key<'_, Self::State>,
        _time: i64,
        _out: &mut Output,
    ) -> Result<(), BadTuple> {
        Ok(())
    }

    /// Runs for each key that has a state, once for each `tick` interval if the manifest sets one.
    fn tick(&mut self, _key: &mut Key<'_, Self::State>, _out: &mut Output) -> Result<(), BadTuple> {
        Ok(())
    }

    /// Runs for each key that has a state at the end of the input. The state is then dropped.
    fn finish(
        &mut self,
        _key: &mut Key<'_, Self::State>,
        _out: &mut Output,
    ) -> Result<(), BadTuple> {
        Ok(())
    }
}

/// The fields, state and timer of one key during one call.
pub struct Key<'a, S> {
    /// The values of the key's fields.
    pub fields: Tuple<'a>,
    /// The time of the key's timer, in microseconds since the Unix epoch. Setting it requires
    /// `custom.timers`.
    pub timer: Option<i64>,
    state: &'a S,
    /// The modified state, which is `Some(None)` after [`Key::clear`].
    changed: Option<Option<S>>,
    default_state: &'a S,
}

impl<'a, S: Clone> Key<'a, S> {
    #[doc(hidden)]
    #[inline]
    pub fn new(
        fields: Tuple<'a>,
        state: Option<&'a S>,
        timer: Option<i64>,
        default_state: &'a S,
    ) -> Self {
        Key { fields, timer, state: state.unwrap_or(default_state), changed: None, default_state }
    }

    /// Returns the key's state, which is the default for a new key.
    #[inline]
    pub fn state(&self) -> &S {
        self.changed
            .as_ref()
            .map_or(self.state, |changed| changed.as_ref().unwrap_or(self.default_state))
    }

    /// Returns a mutable copy of the state, which is kept if the call succeeds. Each call that uses
    /// this clones the state, so keep it small.
    #[inline]
    pub fn state_mut(&mut self) -> &mut S {
        self.changed
            .get_or_insert_with(|| Some(self.state.clone()))
            .get_or_insert_with(|| self.default_state.clone())
    }

    /// Removes the key's state and timer.
    pub fn clear(&mut self) {
        (self.changed, self.timer) = (Some(None), None);
    }

    /// Returns the new state if it was modified. The inner `None` means that it was cleared.
    #[doc(hidden)]
    #[inline]
    pub fn into_change(self) -> Option<Option<S>> {
        self.changed
    }
}
