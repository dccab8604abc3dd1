//! The context in which one component's settings are validated, and the checks that all kinds share.

use gale_expression::Expression;
use gale_tuple::format_suggestion;

use super::ValidationErrors;
use crate::graph::Stream;

/// The context in which the settings of one component are validated.
pub(super) struct Validator<'a> {
    /// The component's name.
    pub name: &'a str,
    /// The path to which the keys of errors are relative.
    pub field_path: &'a str,
    pub errors: &'a mut ValidationErrors,
}

/// Rejects `true` and `false`: `kubectl` converts an unquoted `n`, `y`, `no`, `on` or `off` to a
/// boolean, even as a key.
pub(super) fn check_name(name: &str, field_path: &str, errors: &mut ValidationErrors) {
    if name == "true" || name == "false" {
        errors.add(
            field_path,
            format!(
                "`{name}` is not a valid name; if you wrote n, y, no, yes, on or off, quote it"
            ),
        );
    }
}

impl Validator<'_> {
    pub fn add_error(&mut self, key: &str, message: impl std::fmt::Display) {
        self.errors.add(format!("{}.{key}", self.field_path), message);
    }

    /// Returns the compiled `source` if it is valid for `input`.
    pub fn check_expression(
        &mut self,
        key: &str,
        source: &str,
        input: &Stream,
    ) -> Option<Expression> {
        Expression::compile(source, &input.fields).map_err(|error| self.add_error(key, error)).ok()
    }

    /// Returns `Some` if `input` has all of `fields`.
    pub fn check_fields_exist<'f>(
        &mut self,
        key: &str,
        fields: impl IntoIterator<Item = &'f String>,
        input: &Stream,
    ) -> Option<()> {
        let initial_count = self.errors.error_count();
        for field in fields.into_iter().filter(|field| input.find_slot(field).is_none()) {
            let hint = format_suggestion(field, input.fields.iter().map(String::as_str));
            self.add_error(key, format!("unknown field `{field}`; {hint}"));
        }
        (self.errors.error_count() == initial_count).then_some(())
    }

    pub fn check_unique_fields(&mut self, key: &str, fields: &[String]) {
        let mut seen = std::collections::BTreeSet::new();
        for field in fields {
            check_name(field, &format!("{}.{key}", self.field_path), self.errors);
            if !seen.insert(field) {
                self.add_error(key, format!("the output would have two fields named `{field}`"));
            }
        }
    }
}
