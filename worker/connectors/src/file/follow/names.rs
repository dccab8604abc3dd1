//! Parses the names that rotation gives to files. No I/O.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// The extensions of compressed files that the spout cannot read, each with the size of an empty file.
const UNSUPPORTED_ARCHIVES: [(&str, u64); 9] = [
    ("zst", 13),
    ("xz", 32),
    ("bz2", 14),
    ("lz4", 15),
    ("lzma", 23),
    ("lzo", 0),
    ("br", 1),
    ("zip", 0),
    ("Z", 3),
];

/// Returns the last component of `path`, or an empty string if that is not UTF-8.
pub(super) fn get_file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn strip_gzip_extension(name: &str) -> &str {
    name.strip_suffix(".gz").unwrap_or(name)
}

/// Returns the names that give `name` when a number or a date is appended, as `app.log` gives
/// `app.log.2.gz` and `app.log-20240101`.
pub(super) fn list_names_before_suffix(name: &str) -> impl Iterator<Item = &str> {
    static SUFFIX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[._-][0-9][0-9T:._-]*$").expect("a valid pattern"));
    let name = strip_gzip_extension(name);
    let starts =
        name.match_indices(['.', '_', '-']).filter(|(start, _)| SUFFIX.is_match(&name[*start..]));
    starts.map(|(start, _)| &name[..start])
}

/// Returns the names that give `name` when a number or a date is inserted before the extension, as
/// `app.log` gives `app.1.log`. Unrelated files often have such names too.
pub(super) fn list_names_before_infix(name: &str) -> impl Iterator<Item = String> {
    let (stem, extension) = strip_gzip_extension(name).rsplit_once('.').unwrap_or_default();
    list_names_before_suffix(stem).map(move |stem| format!("{stem}.{extension}"))
}

/// If `name` is that of an unsupported archive, returns the name before compression and the size of an
/// empty archive.
pub(super) fn parse_archive_name(name: &str) -> Option<(&str, u64)> {
    let (plain_name, extension) = name.rsplit_once('.')?;
    let (_, empty_size) = UNSUPPORTED_ARCHIVES.iter().find(|(known, _)| *known == extension)?;
    Some((plain_name, *empty_size))
}

/// Returns whether `name` may be `original`, or the result of rotating a file of that name.
pub(super) fn may_derive_from(name: &str, original: &str) -> bool {
    name == original
        || list_names_before_suffix(name).any(|name| name == original)
        || list_names_before_infix(name).any(|name| name == original)
}

/// Returns the part of `name` after `stem` with its numbers replaced, or `None` if it has no number. Numbers
/// of up to three digits are equivalent, and longer ones are if they have the same length.
pub(super) fn get_name_template(name: &str, stem: &str) -> Option<String> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[0-9]+").expect("a valid pattern"));
    let suffix = strip_gzip_extension(name).strip_prefix(stem)?;
    let replace_number = |number: &regex::Captures<'_>| {
        let length = number[0].len();
        "0".repeat(if length <= 3 { 1 } else { length })
    };
    NUMBER.is_match(suffix).then(|| NUMBER.replace_all(suffix, replace_number).into_owned())
}

/// Returns the template of `name` and its number, if it has one number of up to three digits after `stem`.
/// `name` may be that of an archive in any format.
pub(super) fn parse_generation_number(name: &str, stem: &str) -> Option<(String, u16)> {
    let name = parse_archive_name(name).map_or(strip_gzip_extension(name), |(plain, _)| plain);
    let template = get_name_template(name, stem).filter(|text| text.matches('0').count() == 1)?;
    let digits = name[stem.len()..].trim_matches(|letter: char| !letter.is_ascii_digit());
    // A padded number is a day or an hour, which starts over.
    let is_padded = digits.len() > 1 && digits.starts_with('0');
    Some((template, digits.parse().ok().filter(|_| !is_padded)?))
}
