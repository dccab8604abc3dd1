//! End-to-end tests of the `gale` binary and the SDK. They need no external server.

mod components;
mod csv;
mod flux;
mod generated;
mod harness;
mod manifests;
mod runs;
mod sdk;
mod test_command;
