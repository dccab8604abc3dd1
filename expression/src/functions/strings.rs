//! CEL's string functions and its strings extension. Positions count characters, not bytes.

use cel::common::ast::{Expr, IdedExpr};

use super::{CallResult, Function, compile_call, format, return_error, return_value};
use crate::compile::{Compiler, get_literal, get_string_literal};
use crate::operators::get_element;
use crate::scope::{Node, Scope};
use crate::{ExpressionError, Result};
use gale_tuple::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("size", 1..=1, |_, args| {
        let size = match args[0] {
            Value::Text(text) => text.as_str().chars().count(),
            Value::Bytes(bytes) => bytes.len(),
            Value::List(list) => list.iter().count(),
            Value::Map(map) => map.iter().count(),
            _ => return None,
        };
        return_value(size as i64)
    }),
    Function("contains", 2..=2, |_, args| {
        return_value(args[0].as_str()?.contains(args[1].as_str()?))
    }),
    Function("startsWith", 2..=2, |_, args| {
        return_value(get_text_bytes(args[0])?.starts_with(get_text_bytes(args[1])?))
    }),
    Function("endsWith", 2..=2, |_, args| {
        return_value(get_text_bytes(args[0])?.ends_with(get_text_bytes(args[1])?))
    }),
    Function("lowerAscii", 1..=1, |scope, args| {
        Some(scope.alloc_converted(args[0].as_str()?, str::make_ascii_lowercase))
    }),
    Function("upperAscii", 1..=1, |scope, args| {
        Some(scope.alloc_converted(args[0].as_str()?, str::make_ascii_uppercase))
    }),
    Function("trim", 1..=1, |_, args| return_value(args[0].as_str()?.trim())),
    Function("reverse", 1..=1, |scope, args| match args[0] {
        Value::List(list) => {
            Some(scope.alloc_list(Vec::from_iter(list.iter()).into_iter().rev().map(Ok)))
        }
        text => Some(scope.alloc_text(&text.as_str()?.chars().rev().collect::<String>())),
    }),
    Function("charAt", 2..=2, |_, args| {
        let text = args[0].as_str()?;
        Some(
            find_byte_offset(text, args[1])?
                .map(|offset| text[offset..text.ceil_char_boundary(offset + 1)].into()),
        )
    }),
    Function("substring", 2..=3, get_substring),
    Function("indexOf", 2..=3, |_, args| {
        find_substring(args, 0, |text, part, from| {
            text[from..].find(part).map(|offset| from + offset)
        })
    }),
    Function("lastIndexOf", 2..=3, |_, args| {
        find_substring(args, args[0].as_str()?.len(), |text, part, from| {
            text[..text.floor_char_boundary(from + part.len())].rfind(part)
        })
    }),
    Function("replace", 3..=4, replace_text),
    Function("split", 2..=3, split_text),
    Function("join", 1..=2, join_texts),
    Function("format", 2..=2, format::format_string),
    Function("strings.quote", 1..=1, |scope, args| {
        let mut quoted = String::from('"');
        for character in args[0].as_str()?.chars() {
            match "\x07\x08\x0c\n\r\t\x0b\\\"".find(character) {
                Some(index) => quoted.extend(['\\', char::from(b"abfnrtv\\\""[index])]),
                None => quoted.push(character),
            }
        }
        Some(scope.alloc_text(&(quoted + "\"")))
    }),
];

/// Compiles `container[index]` if it is `text.split(separator)[index]` with two literals, so that no
/// list is built.
pub(crate) fn compile_split_part(
    compiler: &mut Compiler<'_>,
    container: &IdedExpr,
    index: &IdedExpr,
) -> Result<Option<Node>> {
    let Expr::Call(call) = &container.expr else { return Ok(None) };
    let ("split", Some(text), [separator], Some(Value::Int(index @ 0..))) =
        (call.func_name.as_str(), &call.target, &call.args[..], get_literal(index))
    else {
        return Ok(None);
    };
    let Some(&[byte]) = get_string_literal(separator).map(str::as_bytes) else { return Ok(None) };
    let arguments = compiler.compile_nodes([&**text, separator])?;
    Ok(Some(compile_call("split", arguments, move |scope, args| {
        // A separator of one byte is ASCII, so it cannot be inside a character.
        match get_text_bytes(args[0])?.split(|&other| other == byte).nth(index as usize) {
            Some(part) => return_value(Value::text_or_bytes(part)),
            None => {
                Some(split_text(scope, args)?.and_then(|parts| get_element(parts, index.into())))
            }
        }
    })))
}

#[inline]
pub(super) fn get_text_bytes(value: Value<'_>) -> Option<&[u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        _ => None,
    }
}

/// The byte offset of a character position, which may be the end.
fn find_byte_offset(text: &str, position: Value<'_>) -> Option<Result<usize>> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let found = usize::try_from(position.as_whole()?).ok().and_then(|n| offsets.nth(n));
    let describe_error =
        || format!("position {position} is outside {}", Value::from(text).describe());
    Some(found.ok_or_else(|| ExpressionError::new(describe_error())))
}

/// Returns the limit that `count` specifies. It is unlimited if `count` is omitted or negative.
pub(super) fn parse_limit(count: Option<&Value<'_>>) -> Option<usize> {
    count.map_or(Some(usize::MAX), |n| Some(n.as_whole()?.try_into().unwrap_or(usize::MAX)))
}

fn get_substring<'a>(_: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
    let text = args[0].as_str()?;
    let end = args.get(2).map_or(Some(Ok(text.len())), |end| find_byte_offset(text, *end))?;
    match (find_byte_offset(text, args[1])?, end) {
        (Ok(start), Ok(end)) if start <= end => return_value(&text[start..end]),
        (Err(error), _) | (_, Err(error)) => Some(Err(error)),
        _ => return_error("the substring starts after its end"),
    }
}

fn find_substring<'a>(
    args: &[Value<'a>],
    default_start: usize,
    search: fn(&str, &str, usize) -> Option<usize>,
) -> CallResult<'a> {
    let text = args[0].as_str()?;
    let part = args[1].as_str()?;
    let from = args.get(2).map_or(Some(Ok(default_start)), |from| find_byte_offset(text, *from))?;
    let position = |offset: usize| text[..offset].chars().count() as i64;
    Some(from.map(|from| search(text, part, from).map_or(-1, position).into()))
}

fn replace_text<'a>(scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
    let text = args[0].as_str()?;
    let old = args[1].as_str()?;
    let new = args[2].as_str()?;
    let count = text.matches(old).take(parse_limit(args.get(3))?).count();
    let memory_check = scope.check_memory_limit(count.saturating_mul(new.len()));
    Some(memory_check.and_then(|()| scope.alloc_text(&text.replacen(old, new, count))))
}

fn split_text<'a>(scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
    let mut text = args[0].as_str()?;
    let separator = args[1].as_str()?;
    let max_count = parse_limit(args.get(2))?;
    if !separator.is_empty() {
        return Some(
            scope.alloc_list(
                text.splitn(max_count, separator).map(|substring| Ok(substring.into())),
            ),
        );
    }
    Some(scope.alloc_list((1..=max_count).map_while(|count| {
        let length = if count == max_count { text.len() } else { text.ceil_char_boundary(1) };
        let substring;
        (substring, text) = text.split_at(length);
        (length > 0).then(|| Ok(substring.into()))
    })))
}

fn join_texts<'a>(scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
    let Value::List(list) = args[0] else { return None };
    let separator = args.get(1).map_or(Some(""), Value::as_str)?;
    let substrings: Vec<_> =
        list.iter().map(|substring| substring.as_str()).collect::<Option<_>>()?;
    let memory_check = scope.check_memory_limit(substrings.len().saturating_mul(separator.len()));
    Some(memory_check.and_then(|()| scope.alloc_text(&substrings.join(separator))))
}
