//! What the chart renders and refuses. Nothing here is installed, and nothing is sent to any range.

use std::{net::IpAddr, process::Command};

use serde_json::{Deserializer, Value, json};

use super::release::{CHART, items, run, succeed, text};
use crate::installation::BERTH;

pub const EVERYTHING: &str =
    concat!("--values=", env!("CARGO_MANIFEST_DIR"), "/tests/cluster/chart/everything.yaml");
pub const IMAGES: &str = "--set=image.repository=server,machines.image.repository=machine";

#[tokio::test]
async fn a_machine_may_send_to_public_addresses_and_to_no_private_link_local_or_cluster_one() {
    let objects = render(&[EVERYTHING]).await;
    let policy = &find(&objects, "NetworkPolicy", "berth-machines")["spec"];
    assert_eq!((&policy["podSelector"], &policy["policyTypes"]), (&json!({}), &json!(["Ingress", "Egress"])));
    assert!(policy["ingress"].is_null());
    let closed = "10.0.0.1 10.255.255.255 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 100.100.100.200
                  169.254.169.254 169.254.20.10 168.63.129.16 192.0.0.192 127.0.0.1 224.0.0.1 34.118.224.1 10.9.9.9
                  ::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::
                  203.0.113.7 2001:db8:1::7";
    for address in closed.split_whitespace() {
        assert!(!allows(policy, address, 443), "{address} is open");
    }
    for address in ["198.51.100.7", "172.32.0.1", "11.0.0.1", "2001:db8:2::7"] {
        assert!(allows(policy, address, 443), "{address} is closed");
    }
    assert!(allows(policy, "169.254.20.10", 53) && !allows(policy, "169.254.169.254", 53));
    assert!(allows(policy, "10.9.9.9", 3128));
}

#[tokio::test]
async fn only_replicas_reach_the_peer_port_and_nothing_is_cluster_wide_but_the_namespace() {
    let objects = render(&[EVERYTHING]).await;
    let policy = &find(&objects, "NetworkPolicy", "berth")["spec"];
    assert!(items(&policy["ingress"]).iter().all(|rule| items(&rule["ports"]).len() == 1));
    let peer: Vec<_> =
        items(&policy["ingress"]).iter().filter(|rule| rule["ports"][0]["port"] == 7423).collect();
    let replicas = &find(&objects, "Deployment", "berth")["spec"]["selector"];
    assert_eq!((peer.len(), &peer[0]["from"]), (1, &json!([{"podSelector": replicas}])));

    let global: Vec<_> = objects.iter().filter(|object| object["metadata"]["namespace"].is_null()).collect();
    assert_eq!(global, [find(&objects, "Namespace", "sandboxes")]);
    assert_eq!(global[0]["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    assert!(
        objects.iter().all(|object| object["kind"] != "Secret"),
        "each secret has an existing-Secret option"
    );
}

#[tokio::test]
async fn the_role_is_that_of_the_manifest_which_the_other_tests_run_with() {
    let manifest = parse(include_str!("../../../deploy/machines.yaml")).await;
    assert_eq!(
        find(&render(&[IMAGES]).await, "Role", "berth")["rules"],
        find(&manifest, "Role", "berth")["rules"]
    );
}

#[tokio::test]
async fn every_variable_is_one_that_the_server_knows_and_numbers_stay_whole() {
    let objects = render(&[EVERYTHING]).await;
    let container = &find(&objects, "Deployment", "berth")["spec"]["template"]["spec"]["containers"][0];
    let help = succeed(Command::new(BERTH).args(["serve", "--help"]).output().unwrap());
    let names: Vec<_> = items(&container["env"]).iter().map(|variable| text(&variable["name"])).collect();
    for name in names.iter().filter(|name| name.starts_with("BERTH_")) {
        assert!(
            [format!("{name}]"), format!("{name}_FILE]")].iter().any(|known| help.contains(known)),
            "{name}"
        );
    }
    let schema: Value =
        serde_json::from_str(include_str!("../../../charts/berth/values.schema.json")).unwrap();
    for key in schema["properties"]["settings"]["properties"].as_object().unwrap().keys() {
        assert!(names.contains(&&*format!("BERTH_{}", key.to_uppercase())), "everything.yaml lacks {key}");
    }
    for (name, value) in [
        ("BERTH_ARBITER_PUBLIC_URL", "https://arbiter.example.com"),
        ("BERTH_ARBITER_URL", "http://berth-arbiter.berth.svc:7422"),
        ("BERTH_FORGE_APP_ID", "12345678"),
        ("BERTH_OUTBOX_LIMIT", "4000000000"),
        ("BERTH_POOL_SIZE", "0"),
        ("BERTH_PREVIEW_URL", "https://*.previews.example.net"),
        ("BERTH_FORGE_SHARED", "false"),
        ("BERTH_TRUSTED_PROXIES", "10.2.0.0/16,10.3.0.0/16"),
        ("BERTH_CORS_ORIGINS", "https://a.example.com,https://b.example.com"),
    ] {
        assert!(items(&container["env"]).contains(&json!({"name": name, "value": value})), "{name}");
    }
}

#[tokio::test]
async fn the_preview_domain_leads_where_the_api_does_and_is_not_set_unless_given() {
    let objects = render(&[EVERYTHING]).await;
    let ingress = &find(&objects, "Ingress", "berth")["spec"];
    let host = "*.previews.example.net";
    assert_eq!(ingress["rules"][1], json!({"host": host, "http": ingress["rules"][0]["http"]}));
    assert_eq!(ingress["tls"][1], json!({"hosts": [host], "secretName": "previews-tls"}));
    let plain = render(&[IMAGES]).await;
    assert!(!find(&plain, "Deployment", "berth").to_string().contains("BERTH_PREVIEW_URL"));
}

#[tokio::test]
async fn the_api_server_takes_every_option() {
    let mut objects = render(&[EVERYTHING]).await;
    // The test cluster has no Prometheus Operator, and the test's Pod would need that PriorityClass.
    objects
        .retain(|object| !text(&object["apiVersion"]).starts_with("monitoring.") && object["kind"] != "Pod");
    for object in &mut objects {
        object["metadata"].as_object_mut().unwrap().remove("namespace");
        object["metadata"]["name"] = format!("dry-{:08x}", fastrand::u32(..)).into();
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let arguments =
        ["create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"];
    succeed(run("kubectl", &arguments, &list).await);
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_with_the_remedy() {
    const GITEA: &str = "forge.kind=gitea,forge.url=http://git,forge.token=t";
    for (values, expected) in [
        ("image.repository=", "Set image.repository"),
        ("replicas=2", "SQLite serves one replica"),
        (&format!("{GITEA},database.existingSecret=d,replicas=1"), "two replicas or more"),
        ("database.existingSecret=d", "the local forge would lose"),
        ("database.existingSecret=d,database.url=postgres://d", "Keep one"),
        ("machines.namespace=berth", "a namespace of their own"),
        ("forge.token=t", "forge.token would have no effect"),
        ("forge.kind=github", "needs one credential"),
        ("forge.kind=github,forge.organisation=o,forge.appId=1,forge.token=t", "needs one credential"),
        ("forge.kind=github,forge.appId=1,forge.appKey=k", "needs forge.organisation"),
        ("forge.kind=gitea,forge.token=t", "Gitea needs forge.url"),
        ("forge.clientId=c,forge.clientSecret=s", "set ingress.host or settings.public_url"),
        ("forge.clientId=c,ingress.host=example.com", "go together"),
        ("ingress.previewDomain=example.net", "without ingress.host"),
        ("arbiter.replicas=2", "SQLite serves one replica of the arbiter"),
        ("arbiter.database.existingSecret=d,arbiter.database.url=postgres://d", "Keep one"),
        ("arbiter.host=example.com", "Set ingress.host too"),
        ("arbiter.host=example.com,ingress.host=example.com", "another name"),
        ("arbiter.tlsSecret=tls", "would have no effect"),
        ("arbiter.publicUrl=example.com", "publicUrl"),
        ("arbiter.enable=false", "enable"),
        ("replicaCount=2", "replicaCount"),
        ("settings.operator_key=secret", "operator_key"),
        ("network.closedRanges={10.0.0.1}", "closedRanges"),
        ("machines.memory=2", "memory"),
    ] {
        let output =
            run("helm", &["template", "berth", CHART, "--namespace=berth", IMAGES, "--set", values], "")
                .await;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(expected), "{values}: {said}");
    }
}

pub async fn render(arguments: &[&str]) -> Vec<Value> {
    let arguments = [&["template", "berth", CHART, "--namespace=berth"], arguments].concat();
    parse(&succeed(run("helm", &arguments, "").await)).await
}

/// kubectl reads the YAML, and prints each object after a change that changes nothing.
async fn parse(manifest: &str) -> Vec<Value> {
    let arguments = ["annotate", "--local", "--filename=-", "--output=json", "absent-"];
    let objects = succeed(run("kubectl", &arguments, manifest).await);
    Deserializer::from_str(&objects).into_iter().map(Result::unwrap).collect()
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}"))
}

/// Whether the policy lets a Pod send to an address that is no Pod's. A rule without peers or ports allows all.
fn allows(policy: &Value, address: &str, port: u16) -> bool {
    let any = |list: &Value, matches: &dyn Fn(&Value) -> bool| {
        list.as_array().is_none_or(|list| list.is_empty() || list.iter().any(matches))
    };
    let holds = |cidr: &Value| contains(text(cidr), address.parse().unwrap());
    items(&policy["egress"]).iter().any(|rule| {
        any(&rule["ports"], &|entry| entry["port"].is_null() || entry["port"] == port)
            && any(&rule["to"], &|peer| {
                peer.get("ipBlock").is_some_and(|block| {
                    holds(&block["cidr"])
                        && !block["except"].as_array().is_some_and(|holes| holes.iter().any(holds))
                })
            })
    })
}

fn contains(cidr: &str, address: IpAddr) -> bool {
    let (network, length) = cidr.split_once('/').unwrap();
    let shared = match (network.parse().unwrap(), address) {
        (IpAddr::V4(network), IpAddr::V4(address)) => (network.to_bits() ^ address.to_bits()).leading_zeros(),
        (IpAddr::V6(network), IpAddr::V6(address)) => (network.to_bits() ^ address.to_bits()).leading_zeros(),
        _ => return false,
    };
    shared >= length.parse().unwrap()
}
