//! Suggestions for misspelled names.

/// Returns the `known` name with the smallest edit distance to `unknown`, if it is a plausible
/// typo.
pub fn find_nearest_name<'a>(
    unknown: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const MAX_NAME_LENGTH: usize = 100;
    if unknown.len() > MAX_NAME_LENGTH {
        return None;
    }
    let unknown = unknown.to_lowercase();
    (known.into_iter())
        .map(|name| (strsim::osa_distance(&unknown, &name.to_lowercase()), name))
        .filter(|&(distance, name)| {
            // Omitted letters, as in `cnt`, leave a name more recognizable than changed ones.
            let is_abbreviation = name.len() == unknown.len() + distance;
            distance <= (name.len().max(unknown.len()) + usize::from(is_abbreviation)) / 3
        })
        .min()
        .map(|(_, name)| name)
}

/// Returns `did you mean …?` with the nearest `known` name, or else a list of the `known` names.
pub fn format_suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED_NAMES: usize = 20;
    let known: Vec<_> = known.into_iter().collect();
    match find_nearest_name(unknown, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none".into(),
        None if known.len() > MAX_LISTED_NAMES => {
            format!("choose from {}, …", known[..MAX_LISTED_NAMES].join(", "))
        }
        None => format!("choose from {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::find_nearest_name;

    #[test]
    fn only_a_close_name_is_suggested() {
        let known = ["count", "list", "sum"];
        let suggestions =
            ["cnt", "cuont", "SUM", "first", "mean"].map(|name| find_nearest_name(name, known));
        assert_eq!(suggestions, [Some("count"), Some("count"), Some("sum"), None, None]);
    }
}
