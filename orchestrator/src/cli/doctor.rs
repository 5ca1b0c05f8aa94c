//! `berth doctor`: each prerequisite of `berth serve`, and how to mend it.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::{process::Command, time::timeout};

use super::terminal::{Output, Progress};
use crate::{
    config::{Config, RuntimeSettings, Sources},
    forge,
    runtime::{Finding, Verdict, kubernetes, local},
    store,
};

const OLDEST_GIT: [u32; 2] = [2, 39];
const CHECK_TIMEOUT: Duration = Duration::from_secs(45);

pub async fn doctor(sources: anyhow::Result<Sources>, output: Output) -> anyhow::Result<ExitCode> {
    let findings = Progress::during("checking", examine(sources)).await;
    let healthy = findings.iter().all(|finding| finding.verdict != Verdict::Failed);
    let checks = findings
        .iter()
        .map(|found| json!({ "name": found.name, "verdict": word(found.verdict), "detail": found.detail }));
    output.show(&json!({ "healthy": healthy, "checks": checks.collect::<Vec<_>>() }), || {
        let width = findings.iter().map(|found| found.name.len()).max().unwrap_or(0);
        let line =
            |found: &Finding| format!("{:<7}  {:<width$}  {}", word(found.verdict), found.name, found.detail);
        findings.iter().map(line).collect()
    })?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(sources: anyhow::Result<Sources>) -> Vec<Finding> {
    let git = check("git", git()).await;
    let config = sources.and_then(|sources| {
        sources.log_filter()?;
        sources.log_format()?;
        sources.config()
    });
    let config = match config {
        Ok(config) => config,
        Err(error) => return vec![finding("settings", Err(error)), git],
    };
    let settings = finding("settings", Ok(format!("the data directory is {}", config.data_dir.display())));
    let (runtime, database, forge, arbiter) = tokio::join!(
        runtime(&config),
        check(
            "database",
            store::examine(&config.database, &config.encryption_key, config.other_encryption_key.as_ref())
        ),
        check("forge", async { Ok(forge::connect(&config.forge)?.check().await?) }),
        arbiter(&config),
    );
    [settings, git].into_iter().chain(runtime).chain([database, forge, arbiter]).collect()
}

async fn runtime(config: &Config) -> Vec<Finding> {
    let cluster = match &config.runtime {
        RuntimeSettings::Local(settings) => return local::examine(settings).await,
        RuntimeSettings::Kubernetes(cluster) => cluster,
    };
    let mut findings = kubernetes::examine(cluster).await;
    if let Some(address) = config.gateway_listen.filter(|address| address.ip().is_loopback()) {
        let detail = format!(
            "Pods cannot reach {address} without a proxy; set BERTH_GATEWAY_LISTEN to another address"
        );
        findings.push(Finding { name: "gateway", verdict: Verdict::Warning, detail });
    }
    if let Some(tls) = &config.gateway_tls {
        findings.push(finding("gateway TLS", tls.examine().await));
    } else if cluster.gateway_url.starts_with("ws://") {
        let detail =
            "machines' keys and files cross the network in the clear; set BERTH_GATEWAY_TLS_CERT".into();
        findings.push(Finding { name: "gateway TLS", verdict: Verdict::Warning, detail });
    }
    findings
}

/// Only ever a warning, since projects open, save and close without it.
async fn arbiter(config: &Config) -> Finding {
    let (verdict, detail) = match crate::arbiter::examine(config.arbiter.as_ref()).await {
        Ok(detail) => (Verdict::Ok, detail),
        Err(detail) => (Verdict::Warning, detail),
    };
    Finding { name: "arbiter", verdict, detail }
}

async fn git() -> anyhow::Result<String> {
    let remedy = "install git 2.39 or later with `sudo apt install git`, or your system's equivalent";
    let output = Command::new("git").arg("--version").kill_on_drop(true).output().await;
    let output = output.map_err(|error| anyhow::anyhow!("cannot run git: {error}; {remedy}"))?;
    let said = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    let version: Vec<u32> = said.split([' ', '.']).filter_map(|part| part.parse().ok()).collect();
    ensure!(version[..] >= OLDEST_GIT[..], "{said:?} is too old; {remedy}");
    Ok(said)
}

async fn check(name: &'static str, work: impl Future<Output = anyhow::Result<String>>) -> Finding {
    let outcome = timeout(CHECK_TIMEOUT, work).await.ok();
    finding(
        name,
        outcome.context("no answer in 45 s; check its address, and any firewall on the way").flatten(),
    )
}

fn finding(name: &'static str, outcome: anyhow::Result<String>) -> Finding {
    match outcome {
        Ok(detail) => Finding { name, verdict: Verdict::Ok, detail },
        Err(error) => Finding { name, verdict: Verdict::Failed, detail: format!("{error:#}") },
    }
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "warning",
        Verdict::Failed => "failed",
    }
}
