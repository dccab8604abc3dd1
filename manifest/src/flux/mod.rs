//! Converts a Storm Flux file to a Topology.
//!
//! A Java spout, bolt or grouping becomes a `custom` one that is named after its class, so the
//! graph is complete but cannot run until each has been replaced. With a jar, the CLI runs Flux
//! itself instead.

mod source;

use serde_json::{Map, Value, json};
pub use source::ImportContext;

use self::source::{Bean, Flux, StreamDefinition};
use gale_topology::crd::MAX_NAME_LENGTH;

const TICK_INTERVAL_KEY: &str = "topology.tick.tuple.freq.secs";

/// The result of importing a Flux file.
pub struct Import {
    /// The Topology object, as JSON.
    pub topology: Value,
    /// The warnings about settings that were dropped or changed.
    pub warnings: Vec<String>,
}

/// Converts the Flux file `text` to a Topology.
pub fn import(text: &str, context: &ImportContext<'_>) -> Result<Import, String> {
    let mut warnings = Vec::new();
    let flux = source::read_flux(text, context, &mut warnings)
        .map_err(|message| [&[message], &warnings[..]].concat().join("\n"))?;
    if let Some(source) = &flux.topology_source {
        return Err(format!(
            "`topologySource` builds the graph in the Java class {}, so the file has no graph to import without `--jar`",
            source.class_name
        ));
    }
    let mut importer = Importer { flux: &flux, warnings };
    let mut spec = json!({});
    for (section, beans) in [("spouts", &flux.spouts), ("bolts", &flux.bolts)] {
        for bean in beans {
            let name = sanitize_component_name(&bean.id);
            let component = importer.convert_component(bean, section == "bolts")?;
            importer
                .warnings
                .extend((name != bean.id).then(|| format!("`{}` is now named `{name}`", bean.id)));
            if !std::mem::replace(&mut spec[section][&name], component).is_null() {
                return Err(format!("two {section} would be named `{name}`"));
            }
        }
    }
    if let Some(stream) =
        flux.streams.iter().find(|stream| !flux.bolts.iter().any(|bolt| bolt.id == stream.to))
    {
        return Err(format!("a stream has `to: {}`, which is not a bolt", stream.to));
    }
    for bean in flux.components.iter().chain(&flux.worker_hooks) {
        importer
            .warnings
            .push(format!("the Java class {} of `{}` is not imported", bean.class_name, bean.id));
    }
    let class =
        regex::Regex::new(r"\b[a-z]\w*(\.[a-z]\w*)+\.[A-Z][\w$]*").expect("a valid pattern");
    for (key, value) in flux.config.iter().map(|(key, value)| (key, value.to_string())) {
        importer.warnings.extend(
            class
                .find_iter(&value)
                .map(|name| format!("the Java class {} in `{key}` is not imported", name.as_str())),
        );
    }
    spec["workers"] =
        json!(flux.config.get("topology.workers").map(|replicas| json!({"replicas": replicas})));
    spec["config"] = json!((!flux.config.is_empty()).then_some(&flux.config));
    let name = flux.name.as_deref().ok_or("the Flux file has no `name`")?;
    let topology = crate::build_object(&crate::sanitize_topology_name(name, MAX_NAME_LENGTH), spec);
    Ok(Import { topology, warnings: importer.warnings })
}

fn sanitize_component_name(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
        .trim_start_matches(['-', '_'])
        .into()
}

struct Importer<'a> {
    flux: &'a Flux,
    warnings: Vec<String>,
}

impl Importer<'_> {
    fn convert_component(&mut self, bean: &Bean, is_bolt: bool) -> Result<Value, String> {
        // Storm drops executors that would have no task.
        let tasks = bean.num_tasks.filter(|&tasks| tasks > 0);
        let mut component = json!({"replicas": i64::from(bean.parallelism.unwrap_or(1)).min(tasks.unwrap_or(i64::MAX)), "tasks": tasks});
        let mut config = self.flux.config.clone();
        config.extend(
            bean.settings.get("config").and_then(Value::as_object).cloned().unwrap_or_default(),
        );
        let wrapper = bean.class_name.strip_prefix("org.apache.storm.flux.wrappers.");
        match wrapper {
            Some("spouts.FluxShellSpout" | "bolts.FluxShellBolt") => {
                component["shell"] = self.convert_shell(bean, is_bolt, &mut config)?
            }
            Some("bolts.LogInfoBolt") => component["print"] = json!({}),
            _ => component["custom"] = self.convert_java_class(bean),
        }
        if is_bolt {
            let streams = self.flux.streams.iter().filter(|stream| stream.to == bean.id);
            component["inputs"] =
                streams.map(|stream| self.convert_input(stream)).collect::<Result<_, _>>()?;
            component["tick"] = json!(
                format_seconds(config.get(TICK_INTERVAL_KEY))
                    .filter(|_| component["print"].is_null())
            );
        }
        for (key, value) in &bean.settings {
            match key.as_str() {
                // Storm counts a core as 100.
                "cpuLoad" => {
                    component["cpu"] = json!(
                        value
                            .as_f64()
                            .filter(|&load| load > 0.0)
                            .map(|load| format!("{:.0}m", 10.0 * load))
                    )
                }
                "constructorArgs" | "configMethods" | "config" if !component["shell"].is_null() => {
                }
                _ if component["custom"].is_null() => {
                    self.warnings.push(format!("`{key}` of `{}` is not imported", bean.id))
                }
                _ => {}
            }
        }
        Ok(component)
    }

    /// Returns the `shell` settings, and adds the component's own settings to `config`.
    fn convert_shell(
        &mut self,
        bean: &Bean,
        is_bolt: bool,
        config: &mut Map<String, Value>,
    ) -> Result<Value, String> {
        let settings = Value::Object(bean.settings.clone());
        let arguments = &settings["constructorArgs"];
        if !arguments[0].is_array() {
            return Err(format!("`{}` has no command as its first constructor argument", bean.id));
        }
        let command_arguments =
            arguments[0].as_array().into_iter().flatten().map(|argument| {
                argument.as_str().map_or_else(|| argument.to_string(), String::from)
            });
        let command: Vec<_> = command_arguments.collect();
        let mut shell = json!({"command": command, "outputs": {"default": arguments[1]}, "config": settings["config"]});
        if !(shell["config"].is_object() || shell["config"].is_null()) {
            return Err(format!("the `config` of `{}` is not a map", bean.id));
        }
        for method in settings["configMethods"].as_array().into_iter().flatten() {
            let arguments = &method["args"];
            match (method["name"].as_str().unwrap_or_default(), arguments[0].as_str()) {
                ("setDefaultStream", _) => shell["outputs"]["default"] = arguments[0].clone(),
                ("setNamedStream", Some(name)) => shell["outputs"][name] = arguments[1].clone(),
                ("addComponentConfig", Some(key)) => {
                    shell["config"][key] = arguments[1].clone();
                    config.insert(key.into(), arguments[1].clone());
                }
                ("setEnv", _) => shell["env"] = arguments[0].clone(),
                (name, _) => self
                    .warnings
                    .push(format!("the call of `{name}` on `{}` is not imported", bean.id)),
            }
        }
        shell["timeout"] = json!(format_seconds(config.get("topology.subprocess.timeout.secs")));
        match is_bolt {
            true => {
                shell["acks"] = json!(
                    (config.get("topology.acker.executors") == Some(&json!(0))).then_some(false)
                )
            }
            false => shell["maxPending"] = json!(config.get("topology.max.spout.pending")),
        }
        Ok(shell)
    }

    /// The output fields are declared only in the class, so the component gets those that its
    /// subscribers group by.
    fn convert_java_class(&mut self, bean: &Bean) -> Value {
        self.warnings.push(format!("`{}` is the Java class {}; import the file with `--jar`, give it a built-in kind or `shell`, or register Rust code under that name", bean.id, bean.class_name));
        let mut outputs = std::collections::BTreeMap::<_, Vec<_>>::new();
        for StreamDefinition { grouping, .. } in
            self.flux.streams.iter().filter(|stream| stream.from == bean.id)
        {
            let fields =
                outputs.entry(grouping.stream_id.as_deref().unwrap_or("default")).or_default();
            let new_fields: Vec<_> =
                grouping.args.iter().filter(|field| !fields.contains(field)).collect();
            fields.extend(new_fields);
        }
        json!({"name": bean.class_name, "outputs": outputs, "config": (!bean.settings.is_empty()).then_some(&bean.settings)})
    }

    fn convert_input(
        &mut self,
        StreamDefinition { from, to, grouping }: &StreamDefinition,
    ) -> Result<Value, String> {
        let mut input =
            json!({"from": sanitize_component_name(from), "stream": grouping.stream_id});
        input["grouping"] = match (grouping.r#type.as_str(), &grouping.custom_class) {
            ("LOCAL_OR_SHUFFLE", _) => "localOrShuffle".into(),
            (name @ ("ALL" | "DIRECT" | "SHUFFLE" | "GLOBAL" | "NONE"), _) => {
                name.to_lowercase().into()
            }
            ("FIELDS", _) => {
                input["fields"] = json!(grouping.args);
                "fields".into()
            }
            ("CUSTOM", Some(class)) => {
                self.warnings.push(format!("the grouping from `{from}` to `{to}` is the Java class {}; choose another, or register Rust code under that name", class.class_name));
                input["name"] = class.class_name.as_str().into();
                "custom".into()
            }
            (other, _) => {
                return Err(format!(
                    "the stream from `{from}` to `{to}` has the grouping `{other}`, which Flux does not have or which needs a `customClass`"
                ));
            }
        };
        Ok(input)
    }
}

fn format_seconds(count: Option<&Value>) -> Option<String> {
    Some(format!("{}s", count?.as_u64().filter(|&count| count > 0)?))
}
