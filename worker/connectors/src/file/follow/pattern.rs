//! Matches a spout's `path` one component at a time, so that one changed entry can be matched alone.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use glob::{MatchOptions, Pattern};
use xxhash_rust::xxh3::xxh3_64;

/// A bit for each number of components that a path can have matched.
pub(super) type States = u64;

/// The states of the root directory.
pub(super) const START: States = 1;

enum Component {
    Name(Pattern),
    /// `**`
    AnyDirectories,
}

pub(super) struct PathPattern {
    /// The pattern as it is written in the spec.
    pub text: String,
    /// The directory that has all matches.
    pub root: PathBuf,
    /// The hash of the absolute pattern.
    pub hash: u64,
    components: Vec<Component>,
    /// The states in which a file matches.
    accepting: States,
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self> {
        let relative_path = std::path::Path::new(text);
        let is_glob = |name: &OsStr| name.to_string_lossy().contains(['*', '?', '[']);
        let glob_count = if relative_path.exists() {
            0
        } else {
            relative_path.iter().skip_while(|name| !is_glob(name)).count()
        };
        let path = std::path::absolute(text)?;
        let mut names: Vec<_> = path.iter().collect();
        let rest =
            names.split_off(names.len() - glob_count.max(usize::from(path.file_name().is_some())));
        let mut components = Vec::new();
        for name in rest.iter().map(|name| name.to_string_lossy()) {
            components.push(match &*name {
                _ if glob_count == 0 => Component::Name(Pattern::new(&Pattern::escape(&name))?),
                "**" => Component::AnyDirectories,
                _ => Component::Name(Pattern::new(&name)?),
            });
        }
        ensure!(components.len() < 60, "{text} has too many components after its first wildcard");
        let mut accepting = 1 << components.len();
        // A path with no wildcard is a file, or a directory with all that is below it.
        if glob_count == 0 {
            components.extend([Component::AnyDirectories, Component::Name(Pattern::new("*")?)]);
            accepting |= 1 << components.len();
        }
        let hash = xxh3_64(path.as_os_str().as_encoded_bytes());
        Ok(PathPattern {
            text: text.into(),
            root: names.into_iter().collect(),
            hash,
            components,
            accepting,
        })
    }

    /// Returns the states of the entry `name` of a directory that has `states`. Hidden entries must be named.
    pub fn advance_states(&self, mut states: States, name: &OsStr) -> States {
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let name = name.to_string_lossy();
        let mut next = 0;
        for (index, component) in self.components.iter().enumerate() {
            match component {
                _ if states & 1 << index == 0 => {}
                Component::Name(pattern) => {
                    next |= States::from(pattern.matches_with(&name, options)) << (index + 1)
                }
                Component::AnyDirectories => {
                    states |= 1 << (index + 1);
                    next |= States::from(!name.starts_with('.')) << index;
                }
            }
        }
        next
    }

    pub fn matches_file(&self, states: States) -> bool {
        states & self.accepting != 0
    }

    pub fn may_contain_matches(&self, states: States) -> bool {
        states & ((1 << self.components.len()) - 1) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_matches_as_a_glob_does_or_as_a_directory() {
        for (text, path, expected) in [
            ("/none/in", "in", true),
            ("/none/in", "in/a/b.log", true),
            ("/none/in", "in/.a/b.log", false),
            ("/none/in", "inner", false),
            ("/none/*/app.log*", "a/app.log.1", true),
            ("/none/*/app.log*", "a/b/app.log", false),
            ("/none/**/*.log", "a.log", true),
            ("/none/**/*.log", "a/b/c.log", true),
            ("/none/*", ".hidden", false),
            ("/none/.h*", ".hidden", true),
        ] {
            let pattern = PathPattern::parse(text).unwrap();
            let states = path
                .split('/')
                .fold(START, |states, name| pattern.advance_states(states, name.as_ref()));
            assert_eq!(
                (pattern.root.to_str(), pattern.matches_file(states)),
                (Some("/none"), expected),
                "{text} and {path}"
            );
        }
    }
}
