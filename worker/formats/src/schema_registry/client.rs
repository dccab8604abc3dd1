//! The REST API of a Confluent-compatible schema registry.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use reqwest::StatusCode;
use serde_json::{Value as Json, json};

use super::SchemaKind;
use crate::http::Endpoint;
use crate::protobuf::list_imports;
use crate::schema_text::SchemaText;

/// The `error_code` of an unknown schema id. A bare 404 may be from a proxy or a wrong URL.
const SCHEMA_NOT_FOUND: i64 = 40403;
const MAX_REFERENCE_COUNT: usize = 1000;

#[derive(Debug)]
pub(crate) struct RegisteredSchema {
    pub id: u32,
    /// The `schemaType`, such as `AVRO`.
    pub type_name: String,
    pub source: SchemaText,
}

impl RegisteredSchema {
    pub fn get_source(&self, kind: SchemaKind) -> Result<&SchemaText> {
        let (actual, expected) = (&self.type_name, kind.get_type_name());
        ensure!(actual == expected, "its type is {actual}, and `format` needs {expected}");
        Ok(&self.source)
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct RegistryClient(Endpoint);

impl RegistryClient {
    /// Expands the variables in the `registry` setting, and parses it.
    pub fn new(setting: &str) -> Result<Self> {
        Endpoint::parse(&gale_spi::expand_url(setting)?)
            .map(RegistryClient)
            .context("invalid `registry`")
    }

    /// Sends a GET, or a POST of `body`. `path` has the segments that follow the registry's own.
    async fn send_request(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Json>,
    ) -> Result<(StatusCode, Json)> {
        let mut url = self.0.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("invalid `registry`"))?
            .pop_if_empty()
            .extend(path);
        for (name, value) in query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let request = self.0.send_request(|client| match body {
            None => client.get(url),
            Some(body) => client
                .post(url)
                .header("content-type", "application/vnd.schemaregistry.v1+json")
                .body(body.to_string()),
        });
        request.await.with_context(|| format!("the schema registry {}", self.0))
    }

    fn check_response(&self, resource: &str, (status, body): (StatusCode, Json)) -> Result<Json> {
        if status.is_success() && body.is_object() {
            return Ok(body);
        }
        let message =
            body["message"].as_str().unwrap_or("the response is not that of a schema registry");
        bail!("the schema registry {}: {resource}: {status}: {message}", self.0)
    }

    /// Returns `None` if the registry says that it has no schema `id`.
    pub async fn fetch_by_id(&self, id: u32) -> Result<Option<RegisteredSchema>> {
        // Ids are signed 32-bit integers. Confluent's registry responds to a larger one with a bare 404.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        let response = self.send_request(&["schemas", "ids", &id.to_string()], &[], None).await?;
        if response.0 == StatusCode::NOT_FOUND && response.1["error_code"] == SCHEMA_NOT_FOUND {
            return Ok(None);
        }
        let body = self.check_response(&format!("schema {id}"), response)?;
        self.resolve_references(id, &body).await.map(Some)
    }

    pub async fn fetch_latest(&self, subject: &str) -> Result<RegisteredSchema> {
        let body = self.fetch_version(subject, "latest", &[]).await?;
        self.resolve_references(read_id(&body)?, &body).await
    }

    async fn fetch_version(
        &self,
        subject: &str,
        version: &str,
        query: &[(&str, &str)],
    ) -> Result<Json> {
        let response =
            self.send_request(&["subjects", subject, "versions", version], query, None).await?;
        self.check_response(&format!("version {version} of `{subject}`"), response)
    }

    async fn resolve_references(&self, id: u32, body: &Json) -> Result<RegisteredSchema> {
        let mut references = Vec::new();
        self.fetch_references(body, &mut Vec::new(), &mut references).await?;
        let type_name = body["schemaType"].as_str().unwrap_or("AVRO").into();
        Ok(RegisteredSchema {
            id,
            type_name,
            source: SchemaText { text: read_text(body)?, references },
        })
    }

    /// Appends the references of the schema in `body` to `references`, each after its own.
    async fn fetch_references(
        &self,
        body: &Json,
        visited: &mut Vec<String>,
        references: &mut Vec<(String, String)>,
    ) -> Result<()> {
        for reference in body["references"].as_array().into_iter().flatten() {
            let name = reference["name"].as_str().unwrap_or_default().to_string();
            if visited.contains(&name) {
                continue;
            }
            visited.push(name.clone());
            ensure!(
                visited.len() <= MAX_REFERENCE_COUNT,
                "a schema has over {MAX_REFERENCE_COUNT} references"
            );
            let subject = reference["subject"].as_str().unwrap_or_default();
            let version = reference["version"].to_string();
            let referenced = self.fetch_version(subject, &version, &[("deleted", "true")]).await?;
            Box::pin(self.fetch_references(&referenced, visited, references)).await?;
            references.push((name, read_text(&referenced)?));
        }
        Ok(())
    }

    /// Registers `source` under `subject`, and each of its imports under its own path. Returns its id.
    pub async fn register_schema(
        &self,
        subject: &str,
        kind: SchemaKind,
        source: &SchemaText,
    ) -> Result<u32> {
        let mut registered: Vec<Json> = Vec::new();
        let mut body = Json::Null;
        let imports = source.references.iter().map(|(name, text)| (name.as_str(), text));
        for (subject, text) in imports.chain([(subject, &source.text)]) {
            let mut request = json!({"schema": text});
            if kind == SchemaKind::Protobuf {
                let imports = list_imports(subject, text)?;
                let is_imported =
                    |reference: &&Json| imports.iter().any(|name| reference["name"] == *name);
                request["references"] = registered.iter().filter(is_imported).cloned().collect();
                request["schemaType"] = kind.get_type_name().into();
            }
            body = self.find_or_register(subject, &request).await?;
            registered
                .push(json!({"name": subject, "subject": subject, "version": body["version"]}));
        }
        read_id(&body)
    }

    /// The lookup comes first, so a schema that is already registered needs no right to write.
    async fn find_or_register(&self, subject: &str, request: &Json) -> Result<Json> {
        let resource = format!("the subject `{subject}`");
        let mut response = self.send_request(&["subjects", subject], &[], Some(request)).await?;
        if response.0 == StatusCode::NOT_FOUND {
            let created =
                self.send_request(&["subjects", subject, "versions"], &[], Some(request)).await?;
            self.check_response(&resource, created)?;
            response = self.send_request(&["subjects", subject], &[], Some(request)).await?;
        }
        self.check_response(&resource, response)
    }
}

fn read_id(body: &Json) -> Result<u32> {
    body["id"]
        .as_u64()
        .and_then(|id| id.try_into().ok())
        .context("the schema registry's response has no `id`")
}

fn read_text(body: &Json) -> Result<String> {
    body["schema"]
        .as_str()
        .map(String::from)
        .context("the schema registry's response has no `schema`")
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::http::run_blocking;

    /// Starts a server that responds to one request with the status and headers in `head`.
    fn start_registry(head: &'static str) -> RegistryClient {
        let _ = gale_tls::create_crypto_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(stream, "HTTP/1.1 {head}\r\ncontent-length: 0\r\n\r\n").unwrap();
        });
        RegistryClient::new(&url).unwrap()
    }

    #[test]
    fn id_beyond_the_signed_range_is_unknown_and_not_an_outage() {
        let client = start_registry("404 Not Found");
        assert!(run_blocking(client.fetch_by_id(1 << 31)).unwrap().is_none());
        assert!(run_blocking(client.fetch_by_id((1 << 31) - 1)).is_err());
    }

    #[test]
    fn redirect_is_not_followed() {
        let client = start_registry("307 Temporary Redirect\r\nlocation: /other");
        let error = run_blocking(client.fetch_by_id(1)).unwrap_err();
        assert!(format!("{error:#}").contains("redirects are not followed"), "{error:#}");
    }
}
