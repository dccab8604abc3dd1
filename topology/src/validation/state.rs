//! Validates `spec.state`.

use super::ValidationErrors;
use crate::spec::{Size, TopologySpec};

const MIN_MEMORY_BUDGET: Size = Size(1 << 20);

pub(super) fn check_state_settings(spec: &TopologySpec, errors: &mut ValidationErrors) {
    const SCHEMES: [&str; 9] = ["s3", "s3a", "gs", "az", "azure", "abfs", "abfss", "adl", "file"];
    for (key, url) in [("url", &spec.state.url), ("restoreFrom", &spec.state.restore_from)] {
        if let Some(url) = url
            && !url.starts_with("$(")
            && !url.split_once("://").is_some_and(|(scheme, _)| SCHEMES.contains(&scheme))
        {
            let message = format!("`{key}` must start with s3://, gs://, az:// or file://");
            errors.add(format!("spec.state.{key}"), message);
        }
    }
    if let Some(budget) = spec.state.memory_budget.filter(|budget| budget.0 < MIN_MEMORY_BUDGET.0) {
        let message =
            format!("`memoryBudget` is {budget}, but must be at least {MIN_MEMORY_BUDGET}");
        errors.add("spec.state.memoryBudget", message);
    }
    for name in &spec.state.discard {
        if spec.spouts.contains_key(name) || spec.bolts.contains_key(name) {
            let message = format!(
                "`{name}` is still in the spec; increase its `stateVersion` to discard its state"
            );
            errors.add("spec.state.discard", message);
        }
    }
}
