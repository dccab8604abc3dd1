//! Prevents other websites, and other users of this machine, from acting with the user's permissions.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The random bearer token that every API request must have.
#[derive(Clone)]
pub struct AccessToken(Arc<str>);

impl AccessToken {
    pub fn generate() -> Result<Self> {
        let mut bytes = [0; 16];
        gale_tls::create_crypto_provider().secure_random.fill(&mut bytes).map_err(|_| {
            anyhow!("cannot generate the UI's token: the system's random number generator failed")
        })?;
        Ok(AccessToken(format!("{:032x}", u128::from_le_bytes(bytes)).into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Rejects unauthorized requests, and adds security headers to every response.
pub async fn authorize_request(
    State(token): State<AccessToken>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match validate_request(&request, &token) {
        Ok(()) => next.run(request).await,
        Err(rejection) => rejection.into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn validate_request(
    request: &Request,
    expected_token: &AccessToken,
) -> Result<(), (StatusCode, &'static str)> {
    let get_header =
        |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = get_header(header::HOST).unwrap_or_default();
    let token = get_header(header::AUTHORIZATION)
        .and_then(|value| value.strip_prefix("Bearer "))
        .unwrap_or_default();
    // The port may differ behind a tunnel. Any other host name indicates DNS rebinding.
    if !matches!(host.split(':').next(), Some("127.0.0.1" | "localhost")) {
        Err((StatusCode::FORBIDDEN, "The Host header must be 127.0.0.1 or localhost."))
    } else if get_header(header::ORIGIN)
        .is_some_and(|origin| origin.strip_prefix("http://") != Some(host))
    {
        Err((StatusCode::FORBIDDEN, "Cross-origin requests are not allowed."))
    } else if request.uri().path().starts_with("/api")
        && !bool::from(token.as_bytes().ct_eq(expected_token.as_str().as_bytes()))
    {
        Err((
            StatusCode::UNAUTHORIZED,
            "The token is missing or invalid. Open the full URL that gale printed.",
        ))
    } else {
        Ok(())
    }
}
