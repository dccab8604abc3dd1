//! Gets the bearer tokens of SASL's OAUTHBEARER. librdkafka needs curl for that, so Gale implements its
//! properties for the client credentials grant, and also reads a token from a `file:` URL.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use gale_formats::http::{Endpoint, run_blocking};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rdkafka::client::OAuthToken;

/// The lifetime of a token whose source states none, in seconds. It is renewed after 80% of that.
const DEFAULT_LIFETIME: i64 = 60;

pub(super) enum TokenSource {
    /// A file that another process renews, such as a projected service account token.
    File(PathBuf),
    ClientCredentials {
        endpoint: Endpoint,
        client_id: String,
        secret: String,
        scope: Option<String>,
    },
}

impl TokenSource {
    /// Removes the properties that it implements from `properties`. Returns `None` if they name no source.
    pub fn take_from(properties: &mut BTreeMap<String, String>) -> Result<Option<Self>> {
        let mut take = |name: &str| properties.remove(&format!("sasl.oauthbearer.{name}"));
        let Some(url) = take("token.endpoint.url") else { return Ok(None) };
        take("method");
        let source = match url.strip_prefix("file:") {
            Some(path) => TokenSource::File(path.strip_prefix("//").unwrap_or(path).into()),
            None => TokenSource::ClientCredentials {
                endpoint: Endpoint::parse(&url)
                    .context("the property `sasl.oauthbearer.token.endpoint.url`")?,
                client_id: take("client.id")
                    .context("the property `sasl.oauthbearer.client.id` is missing")?,
                secret: take("client.secret")
                    .context("the property `sasl.oauthbearer.client.secret` is missing")?,
                scope: take("scope"),
            },
        };
        let mechanism = properties.get("sasl.mechanism").or(properties.get("sasl.mechanisms"));
        ensure!(
            mechanism.is_some_and(|mechanism| mechanism == "OAUTHBEARER"),
            "the property `sasl.oauthbearer.token.endpoint.url` needs `sasl.mechanism: OAUTHBEARER`"
        );
        Ok(Some(source))
    }

    /// Returns a current token. It blocks.
    pub fn fetch_token(&self) -> Result<OAuthToken> {
        let (token, lifetime) = match self {
            TokenSource::File(path) => {
                let text = std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read the token {}", path.display()))?;
                (text.trim_start_matches('\u{feff}').trim().into(), DEFAULT_LIFETIME)
            }
            TokenSource::ClientCredentials { endpoint, client_id, secret, scope } => {
                run_blocking(request_token(endpoint, client_id, secret, scope.as_deref()))
                    .with_context(|| format!("the token endpoint {endpoint}"))?
            }
        };
        let lifetime_ms =
            (gale_tuple::time::now() / 1000).saturating_add(lifetime.saturating_mul(1000));
        Ok(OAuthToken { token, principal_name: "gale".into(), lifetime_ms })
    }
}

/// Returns a token and its lifetime in seconds, by section 4.4 of RFC 6749.
async fn request_token(
    endpoint: &Endpoint,
    client_id: &str,
    secret: &str,
    scope: Option<&str>,
) -> Result<(String, i64)> {
    let scope =
        scope.map(|scope| format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC)));
    let (status, body) = endpoint
        .send_request(|client| {
            client
                .post(endpoint.url.clone())
                .basic_auth(client_id, Some(secret))
                .header("content-type", "application/x-www-form-urlencoded")
                .body(format!("grant_type=client_credentials{}", scope.unwrap_or_default()))
        })
        .await?;
    let Some(token) = body["access_token"].as_str() else {
        bail!(
            "{status}: {}",
            body["error"].as_str().unwrap_or("the response has no `access_token`")
        );
    };
    // Some providers send the number as a string.
    let lifetime =
        body["expires_in"].as_i64().or_else(|| body["expires_in"].as_str()?.parse().ok());
    Ok((token.into(), lifetime.unwrap_or(DEFAULT_LIFETIME)))
}
