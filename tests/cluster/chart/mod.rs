//! The Helm chart: what it renders, and Berth as it installs it.

mod backing;
mod network;
mod production;
mod relayed;
mod release;
mod rendered;
mod rendered_arbiter;
mod reserved;
mod trial;
mod writers;
