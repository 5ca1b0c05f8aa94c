//! Berth on a real Kubernetes. `./dev test --cluster` provides one, and runs these.

mod chart;
mod confinement;
mod doctor;
mod images;
mod incidents;
mod installation;
#[path = "../e2e/machine_cases.rs"]
mod machine_cases;
mod main_job;
mod namespace;
mod pods;
mod pool;
mod relay;
mod runtime;
#[path = "../seams/runtime_cases.rs"]
mod runtime_cases;
mod soak;
mod tls;
mod trouble;
