//! The product through its public API and command line.

mod cli;
mod install;

mod api;
mod berth;
mod branches;
mod exec;
mod isolation;
mod lifecycle;
mod main_job;
mod outages;
mod restarts;
