//! Distinguishes an error that a row's data causes from an outage or a configuration error.

use anyhow::Result;
use tokio_postgres::error::DbError;

/// Returns the reason to reject one of the statement's `row_count` rows, or else fails with `error`,
/// which is retried.
pub(super) fn classify_error(error: tokio_postgres::Error, row_count: usize) -> Result<String> {
    match error.as_db_error().filter(|error| row_count > 0 && is_row_error(error)) {
        Some(error) => Ok(format!("PostgreSQL rejected the row: {}", error.message())),
        None => Err(error.into()),
    }
}

/// Returns whether the TLS handshake failed because the server's certificate is not trusted.
pub(super) fn is_certificate_error(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        // The `source` of an I/O error skips the error that it wraps.
        let tls_error = match cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()) {
            Some(wrapped) => wrapped.downcast_ref(),
            None => cause.downcast_ref(),
        };
        matches!(tls_error, Some(rustls::Error::InvalidCertificate(_)))
    })
}

/// Types, extensions and triggers may reject a value with any SQLSTATE, so this lists the errors that a
/// row does not cause.
fn is_row_error(error: &DbError) -> bool {
    // Connection, transaction rollback, resources, lock or object state, operator intervention, system.
    const TRANSIENT: [&str; 6] = ["08", "40", "53", "55", "57", "58"];
    // A read-only server, authorization, a missing database, schema or statement, configuration, a foreign
    // server, an old snapshot, corruption, and an exhausted sequence.
    const ENVIRONMENT: [&str; 11] =
        ["25", "26", "28", "3D", "3F", "72", "F0", "HV", "XX001", "XX002", "2200H"];
    let code = error.code().code();
    let has_class = |classes: &[&str]| classes.iter().any(|class| code.starts_with(class));
    match (error.routine(), code) {
        _ if has_class(&TRANSIENT) => false,
        // PL/pgSQL's RAISE, and row-level security or a view's check option.
        (Some("exec_stmt_raise" | "ExecWithCheckOptions"), _) => true,
        // An error with a position is about the statement's text, or about that of a function.
        _ if has_class(&ENVIRONMENT) || error.position().is_some() => false,
        // Without a constraint, it is a missing partition.
        (_, "23514") => error.constraint().is_some(),
        (_, "42501") => false,
        // The syntax of a value, as for `ltree`, `tsvector` and `hstore`.
        (_, "42601") => true,
        // A missing object is a row error if a value names it, as for `regclass`, but not if a trigger does.
        _ => !code.starts_with("42") || error.where_().is_none(),
    }
}
