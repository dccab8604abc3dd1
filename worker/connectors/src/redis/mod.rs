//! Redis 6.2 or later, as one server, behind Sentinel, or as a cluster. Each change is one Lua script, and so is atomic.

mod client;
mod committer;
mod deployment;
mod journal;
mod list;
mod lookup;
mod server;
mod sink;
mod slots;
mod stream;
mod stream_position;

use anyhow::Result;
use gale_operators::EmptySpout;
use gale_spi::{Instance, TaskContext, async_trait};
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::spec::{Decode, RedisSpout};
use gale_tuple::Tuple;
pub(crate) use lookup::LookupConnector;
pub(crate) use sink::SinkConnector;

use self::list::{ListSpout, verify_list};
use self::server::Server;
use self::stream::{StreamSpout, verify_stream};
use crate::connector::{Connector, box_spout};

pub(crate) struct SpoutConnector<'a> {
    pub settings: &'a RedisSpout,
    pub decode: &'a Decode,
}

#[async_trait]
impl Connector for SpoutConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        if self.settings.stream.is_some() {
            StreamSpout::new(context, self.settings, self.decode).map(box_spout)
        } else if context.task < context.count_readers_per_split() {
            ListSpout::new(context, self.settings, self.decode).map(box_spout)
        } else {
            Ok(box_spout(EmptySpout))
        }
    }

    fn validate_settings(&self) -> Result<()> {
        Server::new(&self.settings.url).map(drop)
    }

    async fn verify_positions(
        &self,
        topology: &TopologyIdentity,
        component_name: &str,
        items: &[Tuple<'_>],
    ) -> Result<()> {
        if self.settings.stream.is_some() {
            verify_stream(self.settings, items).await
        } else {
            verify_list(topology, component_name, self.settings, items).await
        }
    }

    fn describe_positions(variant: &[&str], items: &[Tuple<'_>]) -> Vec<String> {
        let describe = |item: &Tuple<'_>| match variant {
            ["on", "stream", ..] => format!("after {}", item.get(0).as_str().unwrap_or_default()),
            _ => format!("journal {}: record {}", item.get(0), item.get(2)),
        };
        items.iter().map(describe).collect()
    }
}
