//! Validation errors, each with the path of the field that it refers to.

use std::fmt;

/// A violation of a validation rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValidationError {
    /// The path of the invalid field, such as `spec.bolts.count.inputs[0].from`.
    pub field_path: String,
    /// The description of the violation.
    pub message: String,
}

impl fmt::Display for ValidationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field_path, self.message)
    }
}

/// All the validation errors of a spec, so that one edit can fix them together.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
pub struct ValidationErrors(pub Vec<ValidationError>);

impl ValidationErrors {
    /// Appends an error, unless it equals the previous one.
    pub fn add(&mut self, field_path: impl fmt::Display, message: impl fmt::Display) {
        let error =
            ValidationError { field_path: field_path.to_string(), message: message.to_string() };
        if self.0.last() != Some(&error) {
            self.0.push(error);
        }
    }

    /// Returns the number of errors.
    pub fn error_count(&self) -> usize {
        self.0.len()
    }

    /// Returns `Ok(value)` if there are no errors, and the errors otherwise.
    pub fn into_result<T>(self, value: T) -> Result<T, ValidationErrors> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for ValidationErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(ValidationError::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}
