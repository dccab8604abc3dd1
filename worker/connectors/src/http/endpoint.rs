//! Sends one request of the `http` sink, and classifies its outcome.

use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use bytes::Bytes;
use gale_formats::http::create_client_builder;
use gale_topology::spec::HttpSink;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use reqwest::header::{
    AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER,
};
use reqwest::{Client, Response, StatusCode, Url};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A longer `Retry-After` is shortened to this, so that one wrong header cannot stop the sink for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// The body of a response is read up to this size, so that its connection can be reused.
const MAX_RESPONSE_BYTES: usize = 64 << 10;
const MAX_EXCERPT_BYTES: usize = 300;
/// A shorter segment of a path, such as `v1`, is redacted only as part of the whole path.
const MIN_SECRET_SEGMENT_BYTES: usize = 8;

const IDEMPOTENCY_KEY: &str = "idempotency-key";
const RESERVED_HEADERS: [&str; 3] = [IDEMPOTENCY_KEY, "content-length", "transfer-encoding"];

/// The client errors that concern the URL, the headers, the credentials or the load. All requests of a
/// sink are equal in those, so no tuple causes them.
const ENDPOINT_STATUSES: [u16; 18] =
    [401, 402, 403, 404, 405, 406, 407, 408, 410, 411, 414, 415, 421, 425, 426, 428, 429, 431];

pub(super) enum Outcome {
    Accepted,
    /// The endpoint refuses the body, and has applied no part of it.
    Rejected(StatusCode, String),
    /// The request must be sent again, and not before `retry_after` has elapsed.
    Failed {
        cause: anyhow::Error,
        retry_after: Option<Duration>,
    },
}

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    pub timeout: Duration,
    /// The parts of the URL and the headers that come from variables, which a response may repeat.
    secrets: Vec<String>,
}

impl Endpoint {
    pub fn new(settings: &HttpSink) -> Result<Self> {
        let secrets = RefCell::new(Vec::new());
        let expand = |setting: &str| {
            gale_spi::expand_variables(setting, |value| {
                // A Secret that was made from a file often ends with a newline.
                secrets.borrow_mut().push(value.trim().to_string());
                value.trim().into()
            })
        };
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in &settings.headers {
            let name = HeaderName::try_from(name)
                .with_context(|| format!("`headers` has the name `{name}`"))?;
            ensure!(
                !RESERVED_HEADERS.contains(&name.as_str()),
                "the header `{name}` is reserved, because Gale sets it"
            );
            let expanded = expand(value)?;
            if expanded != *value {
                secrets.borrow_mut().extend(find_last_word(&expanded));
            }
            let mut value = HeaderValue::try_from(expanded)
                .map_err(|_| anyhow!("the value of the header `{name}` has a control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        expand(&settings.url)?;
        let url = Url::parse(&crate::expand_url(&settings.url)?).ok();
        let url = url
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .context("`url` must have the form https://HOST:PORT/PATH")?;
        let ca_file = settings.ca_file.as_deref().map(crate::expand_setting).transpose()?;
        let timeout = settings.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
        let client = create_client_builder(&url, "caFile", ca_file.as_deref().map(Path::new))?
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(timeout)
            .build()?;
        let mut secrets = secrets.into_inner();
        secrets.extend(list_url_secrets(&url, &settings.url));
        // The client sends the URL's credentials in Base64.
        let request = client.post(url.clone()).build().map_err(reqwest::Error::without_url)?;
        let authorization = request.headers().get(AUTHORIZATION);
        secrets.extend(authorization.and_then(|value| find_last_word(value.to_str().ok()?)));
        // Some JSON encoders escape slashes.
        secrets.extend(secrets.clone().iter().map(|secret| secret.replace('/', "\\/")));
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.dedup();
        Ok(Endpoint { client, url, timeout, secrets })
    }

    pub async fn send_request(&self, idempotency_key: &str, body: Bytes) -> Outcome {
        // The path of a webhook's URL is often its secret.
        let origin = || self.url.origin().ascii_serialization();
        let request = self.client.post(self.url.clone()).header(IDEMPOTENCY_KEY, idempotency_key);
        let response = match request.body(body).send().await {
            Ok(response) => response,
            Err(error) => {
                let cause = anyhow::Error::new(error.without_url()).context(origin());
                return Outcome::Failed { cause, retry_after: None };
            }
        };
        let status = response.status();
        let retry_after = (response.headers().get(RETRY_AFTER))
            .and_then(|value| parse_retry_after(value.to_str().ok()?, Timestamp::now()));
        let body = read_body(response).await;
        if status.is_success() {
            return Outcome::Accepted;
        }
        let mut message = format!("{} responded with {status}", origin());
        if status.is_client_error()
            && !ENDPOINT_STATUSES.contains(&status.as_u16())
            && retry_after.is_none()
        {
            return Outcome::Rejected(status, format!("{message}: {}", self.format_excerpt(&body)));
        }
        if status.is_redirection() {
            message += ", and redirects are not followed; set `url` to the final address";
        }
        Outcome::Failed { cause: anyhow!(message), retry_after }
    }

    /// Returns the start of a response's `body` as one line without secrets.
    fn format_excerpt(&self, body: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(body).into_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "[redacted]");
        }
        text[..text.floor_char_boundary(MAX_EXCERPT_BYTES)].trim().replace(char::is_control, " ")
    }
}

/// Returns the token of a header value such as `Bearer TOKEN`.
fn find_last_word(value: &str) -> Option<String> {
    value.split_whitespace().next_back().map(String::from)
}

/// Returns the path, the query values and the password of `url`, both encoded and decoded, except for
/// those that the unexpanded `setting` contains.
fn list_url_secrets(url: &Url, setting: &str) -> Vec<String> {
    let segments =
        url.path().split('/').filter(|segment| segment.len() >= MIN_SECRET_SEGMENT_BYTES);
    let query_values = (url.query().unwrap_or_default().split('&'))
        .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let path = Some(url.path()).filter(|path| *path != "/");
    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    (segments.chain(path).chain(query_values).chain(url.password()))
        .filter(|part| !setting.contains(part))
        .flat_map(|part| [part.to_string(), decode(part), decode(&part.replace('+', " "))])
        .collect()
}

/// The status has decided the outcome, so an error only shortens the result.
async fn read_body(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

/// Parses a number of seconds, or an HTTP date.
fn parse_retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let delay = match value.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
            time.duration_since(now).try_into().unwrap_or_default()
        }
    };
    Some(delay.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_a_number_of_seconds_or_a_date() {
        let now = "2024-05-06T07:08:00Z".parse().unwrap();
        for (value, expected_seconds) in [
            ("120", Some(120)),
            ("18446744073709551615", Some(3600)),
            ("Mon, 06 May 2024 07:08:09 GMT", Some(9)),
            ("Mon, 06 May 2024 07:00:00 GMT", Some(0)),
            ("-1", None),
            ("", None),
        ] {
            assert_eq!(parse_retry_after(value, now), expected_seconds.map(Duration::from_secs));
        }
    }

    #[test]
    fn only_url_parts_from_variables_are_secrets() {
        let url = Url::parse("http://user:p%40ss@host/v1/long-token?key=a%2Fb&mode=fast").unwrap();
        let mut secrets = list_url_secrets(&url, "$(URL)&mode=fast");
        secrets.dedup();
        assert_eq!(secrets, ["long-token", "/v1/long-token", "a%2Fb", "a/b", "p%40ss", "p@ss"]);
        assert!(list_url_secrets(&url, url.as_str()).is_empty());
    }

    #[test]
    fn excerpt_has_no_token_path_or_password() {
        let _ = gale_tls::create_crypto_provider().install_default();
        let settings = serde_json::json!({
            "url": "http://user:$(CARGO_PKG_NAME)@localhost/hook/$(CARGO_PKG_NAME)",
            "headers": {"x-token": "$(CARGO_PKG_DESCRIPTION)", "x-mode": "very fast"},
        });
        let endpoint = Endpoint::new(&serde_json::from_value(settings).unwrap()).unwrap();
        let token = env!("CARGO_PKG_DESCRIPTION").rsplit(' ').next().unwrap();
        let body = format!(r"{token} \/hook\/gale-connectors dXNlcjpnYWxlLWNvbm5lY3RvcnM= fast");
        assert_eq!(
            endpoint.format_excerpt(body.as_bytes()),
            "[redacted] [redacted] [redacted] fast"
        );
    }
}
