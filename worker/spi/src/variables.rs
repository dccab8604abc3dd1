//! Expands environment variables in settings, with the syntax that Kubernetes uses.

use anyhow::{Context as _, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Replaces each `$(NAME)` with `escape` of that environment variable. `$$(` is a literal `$(`.
pub fn expand_variables(mut setting: &str, escape: impl Fn(String) -> String) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = setting.split_once("$(") {
        if let Some(literal) = before.strip_suffix('$') {
            expanded.extend([literal, "$("]);
            setting = after;
            continue;
        }
        let (name, rest) = after.split_once(')').context("a `$(` has no `)`")?;
        let value = std::env::var(name).ok();
        let value = value.with_context(|| format!("the environment variable {name} is not set"))?;
        expanded.extend([before, &escape(value)]);
        setting = rest;
    }
    Ok(expanded + setting)
}

/// Expands the variables in `url`, and percent-encodes those in the credentials, since a password may
/// contain any character.
pub fn expand_url(url: &str) -> Result<String> {
    let (credentials, rest) = url.split_at(url.rfind('@').unwrap_or(0));
    Ok(expand_url_component(credentials)? + &expand_variables(rest, |value| value)?)
}

/// Expands the variables in `text`, and percent-encodes their values.
pub fn expand_url_component(text: &str) -> Result<String> {
    expand_variables(text, |value| utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string())
}

#[cfg(test)]
mod tests {
    use super::{expand_url, expand_variables};

    #[test]
    fn only_variables_in_the_credentials_are_percent_encoded() {
        let url = expand_url("redis://:$(CARGO_PKG_NAME)@$(CARGO_PKG_NAME)/0").unwrap();
        assert_eq!(url, "redis://:gale%2Dspi@gale-spi/0");
    }

    #[test]
    fn variables_are_expanded_and_an_unset_one_is_an_error() {
        let expanded = expand_variables("a/$(CARGO_PKG_NAME)/$$(b)", |value| value.to_uppercase());
        assert_eq!(expanded.unwrap(), "a/GALE-SPI/$(b)");
        let error = expand_variables("$(GALE_NOT_SET)", |value| value).unwrap_err();
        assert_eq!(error.to_string(), "the environment variable GALE_NOT_SET is not set");
    }
}
