//! `matches`, and CEL's regex extension.

use std::cell::RefCell;

use regex::bytes::{CaptureLocations, Regex};

use super::strings::{get_text_bytes, parse_limit};
use super::{CallResult, Function, compile_call, return_value};
use crate::scope::{Node, Scope};
use crate::{ExpressionError, Result};
use gale_tuple::Value;

/// These compile their pattern in each call. [`Operation::compile`] replaces them if it is a literal.
pub(super) const FUNCTIONS: &[Function] = &[
    Function("matches", 2..=2, |scope, args| Operation::Matches.call(scope, args)),
    Function("regex.extract", 2..=2, |scope, args| Operation::Extract.call(scope, args)),
    Function("regex.extractAll", 2..=2, |scope, args| Operation::ExtractAll.call(scope, args)),
    Function("regex.replace", 3..=4, |scope, args| Operation::Replace.call(scope, args)),
];

/// A function whose first two arguments are a text and a pattern.
#[derive(Clone, Copy)]
pub(super) enum Operation {
    Matches,
    Extract,
    ExtractAll,
    Replace,
}

/// A regex with a reusable buffer for the offsets of its groups.
struct Pattern {
    regex: Regex,
    locations: RefCell<CaptureLocations>,
}

/// A part of the replacement in `regex.replace`.
enum ReplacementPart<'r> {
    Literal(&'r str),
    Group(usize),
}

impl Operation {
    pub fn find_by_name(name: &str) -> Option<Self> {
        match name {
            "matches" => Some(Self::Matches),
            "regex.extract" => Some(Self::Extract),
            "regex.extractAll" => Some(Self::ExtractAll),
            "regex.replace" => Some(Self::Replace),
            _ => None,
        }
    }

    /// Compiles a call with a literal `pattern`, and validates `replacement` if that is a literal too.
    pub fn compile(
        self,
        name: &'static str,
        pattern: &str,
        replacement: Option<&str>,
        arguments: Vec<Node>,
    ) -> Result<Node> {
        let pattern = self.compile_pattern(pattern)?;
        parse_replacement(replacement.unwrap_or_default(), &pattern.regex)?;
        Ok(compile_call(name, arguments, move |scope, args| self.apply(&pattern, scope, args)))
    }

    fn compile_pattern(self, source: &str) -> Result<Pattern> {
        let regex = compile_regex(source)?;
        if matches!(self, Self::Extract | Self::ExtractAll) && regex.captures_len() > 2 {
            return Err(ExpressionError::new(format!(
                "the pattern `{source}` has more than one capture group; write the others as (?:…)"
            )));
        }
        Ok(Pattern { locations: regex.capture_locations().into(), regex })
    }

    fn call<'a>(self, scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
        match self.compile_pattern(args[1].as_str()?) {
            Ok(pattern) => self.apply(&pattern, scope, args),
            Err(error) => Some(Err(error)),
        }
    }

    fn apply<'a>(self, pattern: &Pattern, scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
        let text = get_text_bytes(args[0])?;
        let regex = &pattern.regex;
        // The result is the only group, or else the whole match. An empty group counts as no match.
        let group = regex.captures_len() - 1;
        let get_part = |(start, end): (usize, usize)| {
            (group == 0 || start < end).then(|| Value::text_or_bytes(&text[start..end]))
        };
        match self {
            Self::Matches => return_value(regex.is_match(text)),
            Self::Extract => {
                let mut locations = pattern.locations.borrow_mut();
                let found = regex.captures_read(&mut locations, text);
                return_value(
                    found.and_then(|_| get_part(locations.get(group)?)).unwrap_or(Value::Null),
                )
            }
            Self::ExtractAll => {
                let groups =
                    iter_matches(regex, args[0].as_str()?).filter_map(|found| found.get(group));
                Some(scope.alloc_list(
                    groups.filter_map(|part| get_part((part.start(), part.end()))).map(Ok),
                ))
            }
            Self::Replace => {
                let (replacement, max_count) = (args[2].as_str()?, parse_limit(args.get(3))?);
                Some(replace_matches(scope, regex, args[0].as_str()?, replacement, max_count))
            }
        }
    }
}

/// Returns the matches in `text`, except for the empty ones inside a character.
fn iter_matches<'t>(
    regex: &Regex,
    text: &'t str,
) -> impl Iterator<Item = regex::bytes::Captures<'t>> {
    regex
        .captures_iter(text.as_bytes())
        .filter(|found| text.is_char_boundary(found.get_match().start()))
}

fn replace_matches<'a>(
    scope: &Scope<'a>,
    regex: &Regex,
    text: &str,
    replacement: &str,
    max_count: usize,
) -> Result<Value<'a>> {
    let parts = parse_replacement(replacement, regex)?;
    let (mut result, mut end) = (Vec::with_capacity(text.len()), 0);
    for found in iter_matches(regex, text).take(max_count) {
        result.extend_from_slice(&text.as_bytes()[end..found.get_match().start()]);
        for part in &parts {
            result.extend_from_slice(match *part {
                ReplacementPart::Literal(literal) => literal.as_bytes(),
                ReplacementPart::Group(index) => {
                    found.get(index).map_or(&[], |part| part.as_bytes())
                }
            });
            scope.check_memory_limit(result.len())?;
        }
        end = found.get_match().end();
    }
    scope.concat(&result, &text.as_bytes()[end..]).map(Value::text_or_bytes)
}

/// In `replacement`, a backslash precedes the digit of a group, or another backslash.
fn parse_replacement<'r>(replacement: &'r str, regex: &Regex) -> Result<Vec<ReplacementPart<'r>>> {
    let (mut parts, mut rest) = (Vec::new(), replacement);
    while let Some((literal, escaped)) = rest.split_once('\\') {
        let (code, after) = escaped.split_at(escaped.ceil_char_boundary(1));
        let part = match code.parse() {
            Ok(index) if index < regex.captures_len() => ReplacementPart::Group(index),
            _ if code == "\\" => ReplacementPart::Literal(code),
            _ => {
                return Err(ExpressionError::new(format!(
                    "the replacement `{replacement}` has `\\{code}`, which is neither `\\\\` nor one of the pattern's {} groups",
                    regex.captures_len() - 1
                )));
            }
        };
        parts.extend([ReplacementPart::Literal(literal), part]);
        rest = after;
    }
    parts.push(ReplacementPart::Literal(rest));
    Ok(parts)
}

/// CEL specifies RE2, whose shorthand classes and word boundaries are ASCII. The library's are Unicode.
fn compile_regex(pattern: &str) -> Result<Regex> {
    let mut translated = String::new();
    let mut rest = pattern;
    while let Some((before, escaped)) = rest.split_once('\\') {
        let (code, after) = escaped.split_at(escaped.ceil_char_boundary(1));
        (translated, rest) = (translated + before, after);
        let substring = match code {
            "d" => "[0-9]",
            "D" => "[^0-9]",
            "s" => r"[\t\n\f\r\x20]",
            "S" => r"[^\t\n\f\r\x20]",
            "w" => "[0-9A-Za-z_]",
            "W" => "[^0-9A-Za-z_]",
            "b" => r"(?-u:\b)",
            "B" => r"(?-u:\B)",
            // The library would take these for the boundaries of a word.
            "<" | ">" => code,
            "Q" => {
                let literal;
                (literal, rest) = after.split_once(r"\E").unwrap_or((after, ""));
                &regex::escape(literal)
            }
            _ => &format!("\\{code}"),
        };
        translated += substring;
    }
    Regex::new(&(translated + rest)).map_err(ExpressionError::new)
}
