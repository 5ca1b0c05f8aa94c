//! What the chart renders for the arbiter. Nothing here is installed.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{
    release::{items, succeed, text},
    rendered::{EVERYTHING, IMAGES, find, render},
};

const NAME: &str = "berth-arbiter";
const POSTGRES: &str =
    "--set=database.existingSecret=shared,forge.kind=gitea,forge.url=http://git,forge.existingSecret=forge";
/// Removes the chart's defaults too, as `helm upgrade --reuse-values` from a chart with no arbiter does.
const ABSENT: &str = "--set=arbiter=null";

#[tokio::test]
async fn it_is_selected_by_its_own_objects_alone_and_knows_each_variable() {
    let objects = render(&[EVERYTHING]).await;
    let labels = |name| &find(&objects, "Deployment", name)["spec"]["template"]["metadata"]["labels"];
    for object in objects.iter().filter(|object| object["metadata"]["namespace"] == "berth") {
        let selector = match text(&object["kind"]) {
            "Service" => &object["spec"]["selector"],
            "Deployment" | "PodDisruptionBudget" => &object["spec"]["selector"]["matchLabels"],
            "NetworkPolicy" => &object["spec"]["podSelector"]["matchLabels"],
            _ => continue,
        };
        let own = object["metadata"]["name"] == NAME;
        assert_eq!(
            (selects(selector, labels(NAME)), selects(selector, labels("berth"))),
            (own, !own),
            "{object}"
        );
    }
    for (monitor, service) in [("berth", "berth-metrics"), (NAME, NAME)] {
        let selector = &find(&objects, "ServiceMonitor", monitor)["spec"]["selector"]["matchLabels"];
        let services = objects.iter().filter(|object| object["kind"] == "Service");
        let chosen: Vec<_> = services.filter(|it| selects(selector, &it["metadata"]["labels"])).collect();
        assert_eq!(chosen, [find(&objects, "Service", service)]);
    }
    let routes = items(&find(&objects, "Ingress", "berth")["spec"]["rules"][2]["http"]["paths"]);
    let paths: Vec<_> = routes.iter().map(|route| text(&route["path"])).collect();
    let public = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/web/public")).unwrap();
    let public: Vec<_> = public.map(|file| format!("/{}", file.unwrap().file_name().display())).collect();
    assert_eq!(paths[..4], ["/v1", "/", "/assets", "/config.json"]);
    assert!(public.iter().all(|file| paths.contains(&file.as_str())), "the Ingress lacks one of {public:?}");
    assert_eq!(routes[1]["pathType"], "Exact");
    assert!(routes.iter().all(|route| route["backend"]["service"]["name"] == NAME));

    let help = succeed(Command::new(env!("CARGO_BIN_EXE_berth-arbiter")).arg("--help").output().unwrap());
    let names = items(&pod(&objects)["containers"][0]["env"]).iter().map(|variable| text(&variable["name"]));
    for name in names.filter(|name| name.starts_with("BERTH_")) {
        assert!(help.contains(name.trim_end_matches("_FILE")), "{name}");
    }
}

#[tokio::test]
async fn its_canvas_knows_the_addresses_of_an_ingress_and_of_a_port_forward() {
    let ingress = "--set=ingress.host=api.test,ingress.previewDomain=previews.test,arbiter.host=canvas.test";
    let own = "--set=settings.public_url=https://own.test,arbiter.publicUrl=https://mine.test";
    for (values, expected) in [
        (&[IMAGES][..], ["http://127.0.0.1:7420", "http://*.localhost:7420", "http://127.0.0.1:7422"]),
        (&[IMAGES, ingress], ["https://api.test", "https://*.previews.test", "https://canvas.test"]),
        (&[IMAGES, ingress, own], ["https://own.test", "https://*.previews.test", "https://mine.test"]),
    ] {
        let objects = render(values).await;
        let names =
            [(NAME, "BERTH_PUBLIC_URL"), (NAME, "BERTH_PREVIEW_URL"), ("berth", "BERTH_ARBITER_PUBLIC_URL")];
        for ((deployment, name), value) in names.into_iter().zip(expected) {
            let pod = &find(&objects, "Deployment", deployment)["spec"]["template"]["spec"];
            let variable = json!({"name": name, "value": value});
            assert!(items(&pod["containers"][0]["env"]).contains(&variable), "{variable}");
        }
    }
}

#[tokio::test]
async fn it_gets_what_its_database_needs_and_none_of_the_orchestrators_secrets() {
    let env = json!([
        {"name": "PGSSLROOTCERT", "value": "/ca/ca.crt"},
        {"name": "BERTH_FORGE_TOKEN_FILE", "value": "/token/token"},
        {"name": "HTTPS_PROXY", "value": "http://user:password@proxy"},
    ]);
    let secrets = [("ca", "ca"), ("token", "token"), ("again", "berth-keys")];
    let volumes =
        json!(secrets.map(|(name, secret)| json!({"name": name, "secret": {"secretName": secret}})));
    let mounts =
        ["ca", "token", "again", "keys"].map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    let extras = format!(
        "--set-json={}",
        json!({"extraEnv": env, "extraVolumes": volumes, "extraVolumeMounts": mounts})
    );
    for (own, expected, inherits) in [
        ("", &["shared", "ca"][..], true),
        ("arbiter.database.existingSecret=own", &["own"], false),
        ("arbiter.database.url=postgres://own", &["berth-arbiter-database"], false),
    ] {
        let objects = render(&[IMAGES, POSTGRES, &extras, "--set", own]).await;
        let pod = pod(&objects);
        let mounted: Vec<_> =
            items(&pod["volumes"]).iter().filter_map(|it| it["secret"]["secretName"].as_str()).collect();
        assert_eq!(mounted, expected);
        let has = [0, 1, 2].map(|index| items(&pod["containers"][0]["env"]).contains(&env[index]));
        assert_eq!(has, [inherits, false, false]);
        assert!(!pod.to_string().contains("secretKeyRef"));
        assert_eq!([&pod["automountServiceAccountToken"], &pod["enableServiceLinks"]], [false, false]);
    }
}

#[tokio::test]
async fn its_policy_admits_no_machine_even_where_the_apis_admits_every_namespace() {
    let everyone = r#"--set-json={"network": {"apiFrom": [{"namespaceSelector": {}}]}}"#;
    let objects = render(&[IMAGES, everyone, "--set=arbiter.database.existingSecret=own"]).await;
    let policy = &find(&objects, "NetworkPolicy", NAME)["spec"];
    let not =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["berth-machines"]});
    let others = json!({"namespaceSelector": {"matchExpressions": [not]}});
    let replicas = json!({"podSelector": find(&objects, "Deployment", "berth")["spec"]["selector"]});
    let from: Vec<_> = items(&policy["ingress"]).iter().map(|rule| &rule["from"]).collect();
    assert_eq!(from, [&json!([replicas, others]), &json!([others])]);
    let ports = items(&policy["egress"]).iter().flat_map(|rule| items(&rule["ports"]));
    assert_eq!(ports.map(|entry| &entry["port"]).collect::<Vec<_>>(), [53, 53, 5353, 5353, 7420, 5432]);
}

#[tokio::test]
async fn values_from_before_the_arbiter_get_its_defaults_and_no_claim_that_might_not_bind() {
    let own_secrets = "--set=keys.existingSecret=keys,gateway.existingSecret=gateway";
    for (values, replicas) in [
        (&[][..], 1),
        (&["--set=database.volume.existingClaim=mine"], 1),
        (&["--set=database.volume.storageClass=unseen"], 1),
        (&[POSTGRES], 2),
        (&[POSTGRES, "--set=replicas=5"], 2),
    ] {
        let values = [&[IMAGES, own_secrets], values].concat();
        let objects = render(&[&values[..], &[ABSENT, "--is-upgrade"]].concat()).await;
        assert_eq!(objects, render(&values).await, "values.yaml and _arbiter.tpl have other defaults");
        assert_eq!(find(&objects, "Deployment", NAME)["spec"]["replicas"], replicas);
        let has = |kind| objects.iter().any(|it| it["kind"] == kind && it["metadata"]["name"] == NAME);
        assert_eq!((has("PodDisruptionBudget"), has("PersistentVolumeClaim")), (replicas == 2, false));
        assert!(!pod(&objects).to_string().contains("claimName"));
    }
    for (volume, claim) in [("storageClass=fast", NAME), ("existingClaim=mine", "mine")] {
        let objects = render(&[IMAGES, &format!("--set=arbiter.database.volume.{volume}")]).await;
        assert_eq!(pod(&objects)["volumes"][0]["persistentVolumeClaim"]["claimName"], claim);
    }
}

#[tokio::test]
async fn turned_off_it_leaves_nothing_and_the_orchestrator_starts_none() {
    let objects = render(&[EVERYTHING, "--set=arbiter.enabled=false"]).await;
    let all = json!(objects).to_string();
    assert!(!all.contains(NAME) && !all.contains("BERTH_ARBITER_"));
    let env = &find(&objects, "Deployment", "berth")["spec"]["template"]["spec"]["containers"][0]["env"];
    assert!(items(env).contains(&json!({"name": "BERTH_ARBITER", "value": "false"})));
}

fn pod(objects: &[Value]) -> &Value {
    &find(objects, "Deployment", NAME)["spec"]["template"]["spec"]
}

fn selects(selector: &Value, labels: &Value) -> bool {
    selector.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value)
}
