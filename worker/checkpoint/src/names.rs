//! The names of Gale's files. Other files in the same directories are never read or deleted.

pub(crate) const MANIFESTS: &str = "manifests";
pub(crate) const DATA: &str = "data";
pub(crate) const DEAD_LETTERS: &str = "dead-letters";
pub(crate) const REGISTERS: &str = "registers";

fn parse_number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

pub(crate) fn format_manifest(number: u64) -> String {
    format!("{MANIFESTS}/{number:020}")
}

pub(crate) fn parse_manifest_number(path: &str) -> Option<u64> {
    parse_number(path.strip_prefix(MANIFESTS)?.strip_prefix('/').filter(|name| name.len() == 20)?)
}

/// Returns the token of the run that wrote a data file.
pub(crate) fn parse_data_token(path: &str) -> Option<u64> {
    let name = path.strip_prefix(DATA)?.strip_prefix('/')?;
    let [token, writer, label] = name.split('.').collect::<Vec<_>>()[..] else { return None };
    parse_number(writer.strip_suffix('d').unwrap_or(writer))?;
    match label.split_once('-') {
        Some((epoch, part)) => {
            parse_number(epoch.strip_suffix('m').unwrap_or(epoch)).and(parse_number(part))
        }
        None => parse_number(label.strip_prefix('p')?),
    }?;
    parse_number(token)
}

/// Returns the path of a file of `count` dead letters. Within a lineage, paths sort by age.
pub fn format_dead_letter_path(
    lineage: &str,
    run: u64,
    sequence: u64,
    origin: u32,
    count: usize,
) -> String {
    format!("{DEAD_LETTERS}/{lineage}-{run:012}-{sequence:012}-{origin}-{count}.jsonl")
}

/// Returns the lineage, the run and the line count of a file of dead letters.
pub(crate) fn parse_dead_letter_path(path: &str) -> Option<(&str, u64, u64)> {
    let name = path.strip_prefix(DEAD_LETTERS)?.strip_prefix('/')?.strip_suffix(".jsonl")?;
    let [lineage, run, _, _, count] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    let token = parse_number(run).filter(|_| lineage.len() == 16 && run.len() >= 12)?;
    Some((lineage, token, parse_number(count)?))
}

/// A pin is in the manifest directory, so that the listing of each commit finds it. `expiry` is in
/// microseconds since the Unix epoch.
pub(crate) fn format_pin(expiry: u64) -> String {
    format!("{MANIFESTS}/pin-{expiry}")
}

pub(crate) fn parse_pin_expiry(path: &str) -> Option<u64> {
    parse_number(path.strip_prefix(MANIFESTS)?.strip_prefix("/pin-")?)
}

pub(crate) fn format_register(lineage: &str, name: &str) -> String {
    format!("{REGISTERS}/{lineage}-{:016x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
}

pub(crate) fn parse_register_lineage(path: &str) -> Option<&str> {
    let (lineage, hash) = path.strip_prefix(REGISTERS)?.strip_prefix('/')?.split_once('-')?;
    let is_hash =
        |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_hash(lineage) && is_hash(hash)).then_some(lineage)
}

/// Returns the run, sequence and origin of the batch from which a file of dead letters was written.
pub(crate) fn parse_dead_letter_batch_id(path: &str) -> Option<[u64; 3]> {
    let [_, origin, sequence, run, _] = path.rsplitn(5, '-').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some([parse_number(run)?, parse_number(sequence)?, parse_number(origin)?])
}

pub(crate) fn is_gale_file(path: &str) -> bool {
    parse_manifest_number(path).or(parse_pin_expiry(path)).or(parse_data_token(path)).is_some()
        || parse_dead_letter_path(path).is_some()
        || parse_register_lineage(path).is_some()
}
