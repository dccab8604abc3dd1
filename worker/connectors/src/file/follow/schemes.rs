//! Finds generations by the naming scheme that an origin's rotation is known to use.
//!
//! `app-2.log` may be a generation of `app.log` or another program's log, so its name alone does not decide.
//! But if a log of `app.log` has been found in `old/app-1.log`, files of that form in `old` are generations.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::names::{
    get_file_name, get_name_template, parse_generation_number, strip_gzip_extension,
};
use super::search::{Generation, Request};
use super::tracker::Tracker;
use crate::file::content::get_modified;

/// The form of the names that an origin's rotated files have in one directory.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum NameScheme {
    /// The origin's stem, and then a suffix of this template.
    Numbered(String),
    /// A name that no other generation can be derived from. It has this extension.
    Unknown(String),
}

fn get_stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

fn get_extension(name: &str) -> &str {
    strip_gzip_extension(name).rsplit_once('.').unwrap_or_default().1
}

fn list_file_names(directory: &Path) -> BTreeSet<String> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let files =
        entries.filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_file()));
    files.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

impl Tracker {
    /// Returns the origins among `requests` whose logs have been rotated, with each directory and scheme.
    fn infer_schemes(
        &self,
        requests: &BTreeMap<PathBuf, Request>,
    ) -> BTreeSet<(&Path, &Path, NameScheme)> {
        let mut schemes = BTreeSet::new();
        for log in self.logs.iter().flatten() {
            let name = get_file_name(&log.path);
            if name != get_file_name(&log.origin)
                && requests.contains_key(&log.origin)
                && let Some(directory) = log.path.parent()
            {
                let scheme = match get_name_template(name, get_stem(&log.origin)) {
                    Some(template) => NameScheme::Numbered(template),
                    None => NameScheme::Unknown(get_extension(name).into()),
                };
                schemes.insert((log.origin.as_path(), directory, scheme));
            }
        }
        schemes
    }

    /// Creates logs for the requested generations that fit a known scheme, and returns whether there were
    /// any. Warns of the other files that may be generations, which include the `ambiguous` ones.
    pub fn register_by_scheme(
        &mut self,
        requests: &BTreeMap<PathBuf, Request>,
        mut ambiguous: Vec<Generation>,
    ) -> bool {
        let schemes = self.infer_schemes(requests);
        let numbered_origins: HashSet<_> = schemes
            .iter()
            .filter(|(.., scheme)| matches!(scheme, NameScheme::Numbered(_)))
            .map(|(origin, ..)| *origin)
            .collect();
        ambiguous.retain(|file| !numbered_origins.contains(file.origin.as_path()));
        let mut listings = HashMap::new();
        let mut generations = Vec::new();
        for &(origin, directory, ref scheme) in &schemes {
            let names = listings.entry(directory).or_insert_with(|| list_file_names(directory));
            let stem = get_stem(origin);
            let create_if_new = |name: &String| {
                let path = directory.join(name);
                let modified = get_modified(&path.metadata().ok()?);
                let is_new =
                    !self.by_path.contains_key(&path) && modified >= requests[origin].since;
                is_new.then(|| Generation { modified, path, origin: origin.into() })
            };
            match scheme {
                NameScheme::Numbered(template) => {
                    let names =
                        names.range(stem.to_string()..).take_while(|name| name.starts_with(stem));
                    let matches = names
                        .filter(|name| get_name_template(name, stem).as_ref() == Some(template));
                    generations.extend(matches.filter_map(create_if_new));
                }
                NameScheme::Unknown(extension) => {
                    let matches = names
                        .iter()
                        .filter(|name| name.starts_with(stem) || get_extension(name) == extension);
                    ambiguous.extend(matches.filter_map(create_if_new));
                }
            }
        }
        generations.sort_unstable();
        let log_count = self.logs.len();
        for generation in generations {
            self.register_file(&generation.path, &generation.origin);
        }
        for Generation { path, origin, .. } in ambiguous {
            if requests[&origin].may_have_rotated
                && !self.by_path.contains_key(&path)
                && self.search.reported_paths.insert(path.clone())
            {
                self.losses.warn_of_possible_loss(&format!(
                    "{} may be a rotated file of {}, and is not read; if it is one, make `path` match it",
                    path.display(),
                    origin.display()
                ));
            }
        }
        self.logs.len() > log_count
    }

    /// Reports the numbers that are missing among the generations that followed the logs `ids`, which were
    /// live files at the checkpoint. Numbers may rise with a file's age, as logrotate's do, or fall.
    pub fn check_generation_numbers(&mut self, ids: &[usize]) {
        let mut listings = HashMap::new();
        for log in ids.iter().filter_map(|&id| self.logs[id].as_deref()) {
            let stem = get_stem(&log.origin);
            let Some(((template, own_number), directory)) =
                parse_generation_number(get_file_name(&log.path), stem)
                    .filter(|_| log.missing.is_none() && log.path != log.origin)
                    .zip(log.path.parent())
            else {
                continue;
            };
            let names = listings.entry(directory).or_insert_with(|| list_file_names(directory));
            let mut existing_numbers = BTreeSet::new();
            let (mut lowest, mut highest) = (own_number, own_number);
            for name in names.range(stem.to_string()..).take_while(|name| name.starts_with(stem)) {
                let Some((_, number)) =
                    parse_generation_number(name, stem).filter(|(other, _)| *other == template)
                else {
                    continue;
                };
                existing_numbers.insert(number);
                let other = self.by_path.get(&directory.join(name));
                if (other.and_then(|&id| self.logs[id].as_deref()))
                    .is_some_and(|other| other.is_unread() && other.modified >= log.modified)
                {
                    (lowest, highest) = (lowest.min(number), highest.max(number));
                }
            }
            let (origin, path) = (log.origin.display(), log.path.display());
            if let Some(number) = (lowest..highest).find(|n| !existing_numbers.contains(n)) {
                self.losses.report_loss(format!(
                    "{origin} was rotated to {path} since the checkpoint, and the later generation with the number {number} is missing"
                ));
            } else if highest == own_number
                && lowest > 1
                && existing_numbers.first() == Some(&lowest)
            {
                // The numbers may also start above 1.
                self.losses.warn_of_possible_loss(&format!(
                    "{origin} was rotated to {path} since the checkpoint, and no generation has a number below {lowest}"
                ));
            }
        }
    }
}
