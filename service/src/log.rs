//! The log, on standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Json,
    Text,
}

/// With no format, it is text on a terminal and JSON elsewhere.
pub fn start(filter: &str, format: Option<LogFormat>) {
    let on_terminal = io::stderr().is_terminal();
    let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter));
    // Its complaint about a standard error that is closed would go there too, and panic.
    let log = log.with_writer(io::stderr).log_internal_errors(false);
    match format.unwrap_or(if on_terminal { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => log.with_ansi(on_terminal).init(),
    }
}
