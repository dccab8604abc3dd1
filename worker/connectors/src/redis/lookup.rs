//! The `lookup` of strings and hashes in Redis.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use gale_spi::{Instance, TaskContext, async_trait};
use gale_topology::spec::{Lookup, RedisLookup};
use gale_tuple::{Tuple, Value, Writer};
use redis::Script;

use super::server::{Server, begin_script_call};
use crate::connector::Connector;
use crate::lookup::{LookupResult, LookupSource, create_bolt};
use crate::values::{NamedExpression, to_plain_bytes};

static LOOKUP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lookup.lua")));

pub(crate) struct LookupConnector<'a> {
    pub settings: &'a RedisLookup,
    pub lookup: &'a Lookup,
}

impl Connector for LookupConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        create_bolt(context, self.lookup, Server::new(&self.settings.url)?, |input| {
            Ok(vec![NamedExpression::compile("key", &self.settings.key, input)?])
        })
    }

    fn validate_settings(&self) -> Result<()> {
        Server::new(&self.settings.url).map(drop)
    }
}

#[async_trait]
impl LookupSource for Server {
    async fn fetch_values(&mut self, keys: &[Tuple<'_>]) -> Result<Vec<LookupResult>> {
        let keys: Vec<_> = keys.iter().map(|key| to_plain_bytes(key.get(0))).collect();
        let mut indexes_by_slot: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, key) in keys.iter().enumerate() {
            indexes_by_slot.entry(self.find_slot(key)).or_default().push(index);
        }
        if keys.is_empty() {
            // The request still checks the connection.
            indexes_by_slot.insert(0, Vec::new());
        }
        let mut calls = Vec::new();
        for (&slot, indexes) in &indexes_by_slot {
            let mut call = begin_script_call(&LOOKUP, indexes.len());
            indexes.iter().for_each(|&index| _ = call.arg(&*keys[index]));
            calls.push((slot, call));
        }
        let replies = self.invoke_in_slots(&LOOKUP, &calls).await?;
        let mut results = vec![Ok(Vec::new()); keys.len()];
        for (indexes, reply) in indexes_by_slot.values().zip(&replies) {
            for (&index, value) in indexes.iter().zip(reply.as_sequence().unwrap_or_default()) {
                results[index] = convert_reply(value);
            }
        }
        Ok(results)
    }
}

fn convert_reply(reply: &redis::Value) -> LookupResult {
    fn write_reply(reply: &redis::Value, out: &mut Writer<'_>) {
        match reply {
            redis::Value::BulkString(bytes) => out.value(Value::text_or_bytes(bytes)),
            redis::Value::Array(hash) => {
                out.map(|map| hash.iter().for_each(|item| write_reply(item, map)))
            }
            _ => out.value(Value::Null),
        }
    }
    if let redis::Value::Int(_) = reply {
        return Err("the key is neither a string nor a hash".into());
    }
    let mut encoded = Vec::new();
    write_reply(reply, &mut Writer::new(&mut encoded));
    Ok(encoded)
}
