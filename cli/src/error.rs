//! The error for invalid user input, and the exit codes of errors.

use std::process::ExitCode;

use anyhow::Error;

const EXIT_INVALID_INPUT: u8 = 2;

/// One or more errors in the user's manifest, arguments or request.
#[derive(Debug, thiserror::Error)]
#[error("{}", messages.join("\n"))]
pub struct InputError {
    pub messages: Vec<String>,
    /// The number of further errors, which have no message.
    pub omitted_count: usize,
}

/// Creates an [`InputError`] with one message.
pub fn create_input_error(message: impl std::fmt::Display) -> Error {
    InputError { messages: vec![message.to_string()], omitted_count: 0 }.into()
}

/// Prints `error` to standard error, and returns the exit code for it.
pub fn report_error(error: Error) -> ExitCode {
    match error.downcast::<InputError>() {
        Ok(InputError { messages, omitted_count }) => {
            for message in messages {
                eprintln!("error: {message}");
            }
            if omitted_count > 0 {
                eprintln!("and {omitted_count} more");
            }
            ExitCode::from(EXIT_INVALID_INPUT)
        }
        // The reader of standard output, such as `head`, has exited.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}
