//! The real engine, on a simulated network, store and sink.

mod aggregate_functions;
mod changelog_model;
mod changelogs;
mod changes;
mod cluster;
mod components;
mod disk;
mod engine;
mod faults;
mod handover;
mod hosted;
mod joins;
mod keyed_windows;
mod metrics;
mod outages;
mod protocol;
mod rankings;
mod scale;
mod sequences;
mod slow_components;
mod tables;
mod windows;
