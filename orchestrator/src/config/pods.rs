//! The settings that shape a Pod, and the gateway's TLS.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use k8s_openapi::api::core::v1::{EnvVar, LocalObjectReference, Toleration};
use serde::Deserialize;

use super::{
    RuntimeSettings, Sources,
    table::{GATEWAY_TLS_CA, GATEWAY_TLS_CERT, GATEWAY_TLS_KEY_FILE, Setting},
};
use crate::tls::{Authority, Tls};

const MAX_OPTIONS_BYTES: usize = 64 << 10;

/// What the operator adds to every machine's Pod, under Kubernetes' own names.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PodOptions {
    pub runtime_class_name: Option<String>,
    pub priority_class_name: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub image_pull_secrets: Vec<LocalObjectReference>,
    pub env: Vec<EnvVar>,
    /// Berth's own name, for what the container reserves.
    pub cpu_request: Option<String>,
}

pub(super) fn options(text: &str) -> Result<PodOptions, String> {
    const EXAMPLE: &str = r#"write a JSON object like {"runtimeClassName": "gvisor"}"#;
    if text.len() > MAX_OPTIONS_BYTES || !text.starts_with('{') {
        return Err(format!("{EXAMPLE}, of at most 64 KiB"));
    }
    let json: serde_json::Value =
        serde_json::from_str(text).map_err(|error| format!("{error}; {EXAMPLE}"))?;
    let mut options: PodOptions =
        serde_path_to_error::deserialize(json).map_err(|error| error.to_string())?;
    for name in [&mut options.runtime_class_name, &mut options.priority_class_name] {
        name.take_if(|name| name.is_empty());
    }
    if let Some(request) = &options.cpu_request {
        super::parse::cpu(request).map_err(|why| format!("cpuRequest: {why}"))?;
    }
    let is_berths = |label: &&String| {
        label.starts_with("berth/")
            || ["app.kubernetes.io/name", "app.kubernetes.io/managed-by"].contains(&label.as_str())
    };
    if let Some(label) = options.labels.keys().find(is_berths) {
        return Err(format!("Berth sets the label {label} itself; remove it"));
    }
    match options.env.iter().find(|variable| variable.name.starts_with("BERTH_") || variable.name == "HOME") {
        Some(variable) => Err(format!("Berth sets the variable {} itself; remove it", variable.name)),
        None => Ok(options),
    }
}

impl Sources {
    /// The CA for machines. It may come without a certificate, where a proxy in front of the gateway has that.
    pub(super) fn gateway_ca(&self, url: &str) -> anyhow::Result<Option<Authority>> {
        let tls = [GATEWAY_TLS_CERT, GATEWAY_TLS_KEY_FILE, GATEWAY_TLS_CA];
        if let Some(given) = tls.iter().find_map(|setting| self.given(setting)) {
            ensure!(url.starts_with("wss://"), "{given} is set, so BERTH_GATEWAY_URL must start with wss://");
        }
        self.given(GATEWAY_TLS_CA).map(|given| Authority::load(&given.path())).transpose()
    }

    pub(super) fn gateway_tls(&self, runtime: &RuntimeSettings) -> anyhow::Result<Option<Tls>> {
        let RuntimeSettings::Kubernetes(cluster) = runtime else { return Ok(None) };
        let path = |setting: &Setting| self.given(setting).map(|given| given.path());
        match (path(GATEWAY_TLS_CERT), path(GATEWAY_TLS_KEY_FILE)) {
            // The key itself, given here, would be quoted as the name of a missing file.
            (Some(_), Some(key)) if key.to_string_lossy().contains("PRIVATE KEY") => {
                bail!("BERTH_GATEWAY_TLS_KEY_FILE takes the path of a file, not the key itself")
            }
            (Some(certificate), Some(key)) => {
                Tls::load(&certificate, &key, path(GATEWAY_TLS_CA).as_deref(), &cluster.gateway_url).map(Some)
            }
            (None, None) => Ok(None),
            _ => bail!("BERTH_GATEWAY_TLS_CERT and BERTH_GATEWAY_TLS_KEY_FILE go together; set both"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pod_options_that_are_wrong_say_where() {
        for (text, said) in [
            ("[]", "JSON object"),
            (r#"{"cpuRequest": "little"}"#, "cpuRequest"),
            ("{", "JSON object"),
            (r#"{"runtimeClass": "gvisor"}"#, "`runtimeClassName`"),
            (r#"{"nodeSelector": {"pool": 1}}"#, "nodeSelector.pool"),
            (r#"{"labels": {"berth/installation": "x"}}"#, "berth/installation"),
            (r#"{"env": [{"name": "BERTH_GATEWAY_URL", "value": "x"}]}"#, "BERTH_GATEWAY_URL"),
        ] {
            let error = options(text).unwrap_err();
            assert!(error.contains(said), "{text}: {error}");
        }
        assert_eq!(options(r#"{"runtimeClassName": ""}"#).unwrap().runtime_class_name, None);
    }
}
