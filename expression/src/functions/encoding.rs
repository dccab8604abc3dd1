//! CEL's encoders extension, and hashes. A string argument stands for its UTF-8 bytes.

use std::cell::RefCell;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine as _, alphabet};
use sha2::Digest;

use super::{CallResult, Function, return_error, return_value};
use crate::ExpressionError;
use crate::scope::Scope;
use gale_tuple::Value;
use gale_tuple::json::ObjectReader;

/// Decoding is as lenient as Go's, and accepts text without padding.
const BASE64_CONFIG: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_padding_mode(DecodePaddingMode::Indifferent)
    .with_decode_allow_trailing_bits(true);
static BASE64: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, BASE64_CONFIG);
static BASE64_URL: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, BASE64_CONFIG);

pub(super) const FUNCTIONS: &[Function] = &[
    Function("base64.encode", 1..=1, |scope, args| {
        Some(scope.alloc_text(&BASE64.encode(args[0].as_bytes()?)))
    }),
    Function("base64.encodeUrl", 1..=1, |scope, args| {
        Some(scope.alloc_text(&BASE64_URL.encode(args[0].as_bytes()?)))
    }),
    Function("base64.decode", 1..=1, |scope, args| decode_base64(scope, args[0], &BASE64)),
    Function("base64.decodeUrl", 1..=1, |scope, args| decode_base64(scope, args[0], &BASE64_URL)),
    Function("json.encode", 1..=1, |scope, args| Some(scope.alloc_text(&args[0].to_string()))),
    Function("json.parse", 1..=1, parse_json),
    Function("hash.md5", 1..=1, format_digest::<md5::Md5>),
    Function("hash.sha1", 1..=1, format_digest::<sha1::Sha1>),
    Function("hash.sha256", 1..=1, format_digest::<sha2::Sha256>),
    Function("hash.xxh3", 1..=1, |_, args| {
        return_value(Value::Uint(xxhash_rust::xxh3::xxh3_64(args[0].as_bytes()?)))
    }),
];

fn decode_base64<'a>(
    scope: &Scope<'a>,
    text: Value<'a>,
    engine: &GeneralPurpose,
) -> CallResult<'a> {
    // MIME and the `base64` command wrap their output in lines.
    let mut symbols = text.as_bytes()?.to_vec();
    symbols.retain(|byte| !b"\r\n".contains(byte));
    match engine.decode(symbols) {
        Ok(bytes) => Some(scope.concat(&bytes, &[]).map(Value::Bytes)),
        Err(error) => return_error(format!("{} is not Base64: {error}", text.describe())),
    }
}

/// Returns null for invalid JSON, where CEL has an empty optional.
fn parse_json<'a>(scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
    thread_local! {
        static READER: RefCell<ObjectReader> = ObjectReader::new(&["v".into()], &[]).into();
    }
    // The spouts' decoder reads only the members of objects, and gives numbers the same types.
    let text = args[0].as_bytes()?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    if serde_json::from_slice::<serde::de::IgnoredAny>(text).is_err() {
        return return_value(Value::Null);
    }
    let record = [br#"{"v":"#, text, b"}"].concat();
    Some(scope.alloc_value(|out| {
        READER.with_borrow_mut(|reader| reader.read(&record, out)).map_err(ExpressionError::new)
    }))
}

fn format_digest<'a, D: Digest>(scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
    let digest = D::digest(args[0].as_bytes()?);
    let nibbles = digest.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let hex: String = nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect();
    Some(scope.alloc_text(&hex))
}
