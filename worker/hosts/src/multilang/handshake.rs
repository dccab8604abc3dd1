//! Describes the topology to a child: in the handshake, and in the task ids that an emit returns.

use anyhow::Result;
use gale_spi::TaskContext;
use gale_topology::graph::{Edge, Route};
use gale_tuple::{KeyFields, Tuple, get_group_owner, get_key_group};
use serde_json::{Map, Value, json};

/// Returns the handshake message without its `pidDir`.
pub(super) fn build_handshake(context: TaskContext<'_>) -> Result<Value> {
    let TaskContext { plan, component_index: index, task, .. } = context;
    let component = context.component();
    let mut conf: Map<String, Value> = context.get_config();
    conf.entry("topology.name").or_insert(context.run.topology.name.as_str().into());
    conf.extend(
        component
            .tick
            .map(|tick| ("topology.tick.tuple.freq.secs".into(), tick.0.as_secs().max(1).into())),
    );

    let components = plan.graph.components.iter().zip(&plan.layouts);
    let task_components: Map<_, _> = components
        .flat_map(|(owner, layout)| {
            (0..layout.task_count)
                .map(|task| (layout.get_task_id(task).to_string(), json!(owner.name)))
        })
        .collect();
    let mut task_context = json!({
        "taskid": plan.layouts[index].get_task_id(task), "componentid": component.name, "task->component": task_components,
        "stream->outputfields": {}, "stream->target->grouping": {}, "source->stream->grouping": {}, "source->stream->fields": {},
    });
    let describe_grouping = |edge: &Edge| match &edge.route {
        Route::Fields(slots) => {
            json!({"type": "FIELDS", "fields": slots.iter().map(|&slot| &plan.graph.get_source_stream(edge).fields[slot]).collect::<Vec<_>>()})
        }
        // Storm's global grouping is a fields grouping with no fields.
        Route::Global => json!({"type": "FIELDS", "fields": []}),
        Route::Shuffle => json!({"type": "SHUFFLE"}),
        Route::LocalOrShuffle => json!({"type": "LOCAL_OR_SHUFFLE"}),
        Route::All => json!({"type": "ALL"}),
        Route::Direct => json!({"type": "DIRECT"}),
        Route::PartialKey(_) | Route::Custom(_) => json!({"type": "CUSTOM_SERIALIZED"}),
        Route::Any | Route::Ordered | Route::Forward | Route::Modulo => json!({"type": "NONE"}),
    };
    let declared_streams = &component.streams[..component.streams.len() - 1];
    task_context["streams"] = declared_streams.iter().map(|stream| json!(stream.name)).collect();
    for (stream_index, stream) in declared_streams.iter().enumerate() {
        task_context["stream->outputfields"][&stream.name] = json!(stream.fields);
        for (bolt, input) in plan
            .iter_subscribers(index, stream_index)
            .map(|(bolt, input)| (&plan.graph.components[bolt], input))
        {
            task_context["stream->target->grouping"][&stream.name][&bolt.name] =
                describe_grouping(&bolt.inputs[input]);
        }
    }
    for edge in &component.inputs {
        let source = &plan.graph.components[edge.from].name;
        let stream = plan.graph.get_source_stream(edge);
        task_context["source->stream->grouping"][source][&stream.name] = describe_grouping(edge);
        task_context["source->stream->fields"][source][&stream.name] = json!(stream.fields);
    }
    Ok(json!({"conf": conf, "context": task_context}))
}

/// One subscription to one of the component's streams.
pub(super) struct Subscriber {
    task_ids: std::ops::Range<u32>,
    route: Route,
    key: KeyFields,
}

impl Subscriber {
    pub fn list_for_stream(context: TaskContext<'_>, stream: usize) -> Vec<Self> {
        let plan = context.plan;
        let create_subscriber = |(bolt, input): (usize, usize)| {
            let edge = &plan.graph.components[bolt].inputs[input];
            let layout = &plan.layouts[bolt];
            let tasks = plan.get_receivers(bolt, edge, context.task);
            let slots =
                if let Route::Fields(slots) = &edge.route { slots.clone() } else { Vec::new() };
            Subscriber {
                task_ids: layout.get_task_id(tasks.start)..layout.get_task_id(tasks.end),
                route: edge.route.clone(),
                key: KeyFields::new(slots),
            }
        };
        plan.iter_subscribers(context.component_index, stream).map(create_subscriber).collect()
    }

    /// A shuffle chooses its task later, by available capacity, so this reports the first task for it.
    pub fn find_target_tasks(&mut self, tuple: Tuple<'_>) -> std::ops::Range<u32> {
        let first = match self.route {
            Route::All => return self.task_ids.clone(),
            Route::Fields(_) => {
                self.task_ids.start
                    + get_group_owner(get_key_group(self.key.key(tuple)), self.task_ids.len())
                        as u32
            }
            Route::Any
            | Route::Ordered
            | Route::Forward
            | Route::Modulo
            | Route::Global
            | Route::Shuffle
            | Route::LocalOrShuffle
            | Route::Direct
            | Route::PartialKey(_)
            | Route::Custom(_) => self.task_ids.start,
        };
        first..first + 1
    }
}
