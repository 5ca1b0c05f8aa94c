//! The product through its public API and command line.

mod cli;
mod install;

mod api;
mod berth;
mod branches;
mod crashes;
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
mod moving;
mod origin;
mod outages;
mod refusals;
mod restarts;
mod soak;
mod sweeping;
mod workspaces;
