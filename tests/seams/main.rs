//! One suite for each seam (forge, runtime, store), run on each of its implementations.

mod access;
mod forge;
mod github;
mod runtime;
mod runtime_cases;
mod store;
mod tls;
