//! The product through its public API and command line.

mod cli;
mod install;

mod access;
mod accounts;
mod api;
mod authorisation;
mod berth;
mod branches;
mod callers;
mod crashes;
mod encryption;
mod events;
mod exec;
mod existing;
mod forge_trouble;
mod isolation;
mod large;
mod lies;
mod lifecycle;
mod machine_cases;
mod machines;
mod main_job;
mod metrics;
mod moving;
mod origin;
mod outages;
mod pool;
mod refusals;
mod replicas;
mod restarts;
mod soak;
mod sweeping;
mod webhooks;
mod workspaces;
