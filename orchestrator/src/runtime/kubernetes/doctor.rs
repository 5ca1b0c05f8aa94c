//! What `berth doctor` checks about a cluster. Only the test of its network changes it, and not for long.

use berth_protocol::MachineId;
use futures::future::try_join_all;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    core::v1::{Namespace, Pod},
    networking::v1::NetworkPolicy,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};

use super::{
    manifest::{self, Installation},
    probe::{self, Isolation},
    request::{Failure, optional, send},
};
use crate::{
    config::KubernetesRuntime,
    runtime::{Finding, RuntimeError, Verdict},
};

/// All that the runtime asks of the API server.
const RIGHTS: [(&str, &[&str]); 3] = [
    ("pods", &["create", "delete", "get", "list", "patch", "watch"]),
    ("pods/log", &["get"]),
    ("secrets", &["create", "delete", "get", "list"]),
];
const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";
const MANIFEST: &str = "Berth's Helm chart or deploy/machines.yaml";

type Outcome = (Verdict, String);

/// Checks the cluster that [`super::Kubernetes::connect`] would use.
pub async fn examine(settings: &KubernetesRuntime) -> Vec<Finding> {
    let finding = |name, (verdict, detail): Outcome| Finding { name, verdict, detail };
    let (client, reached) = match reach().await {
        Ok(reached) => reached,
        Err(error) => return vec![finding("cluster", (Verdict::Failed, format!("{error:#}")))],
    };
    let name = settings.namespace.as_str();
    let mut findings = vec![finding("cluster", (Verdict::Ok, reached))];
    match optional(send(Api::<Namespace>::all(client.clone()).get(name)).await) {
        Ok(Some(namespace)) => {
            findings.push(finding("namespace", (Verdict::Ok, format!("{name} exists."))));
            findings.push(finding("pod security", pod_security(&namespace)));
        }
        Ok(None) => {
            let detail = format!("{name} does not exist. Apply {MANIFEST}, or set BERTH_NAMESPACE.");
            findings.push(finding("namespace", (Verdict::Failed, detail)));
            return findings;
        }
        Err(failure) => {
            findings.push(finding("namespace", unchecked(&failure, "check the Pod Security label", name)));
        }
    }
    let rights = rights(&client, name).await;
    let may_create = rights.0 == Verdict::Ok;
    findings.push(finding("cluster rights", rights));
    if may_create {
        findings.push(finding("admission", admission(&client, settings).await));
    }
    findings.push(finding("kernel", kernel(settings)));
    let policies = network_policy(&client, name).await;
    let has_policies = policies.0 == Verdict::Ok;
    findings.push(finding("network policy", policies));
    if may_create && has_policies {
        findings.push(finding("isolation", isolation(&client, settings).await));
    }
    findings
}

async fn reach() -> anyhow::Result<(Client, String)> {
    let config = super::inferred_config().await?;
    let server = config.cluster_url.host().unwrap_or_default().to_owned();
    let client = super::client(config)?;
    match send(client.apiserver_version()).await {
        Ok(version) => Ok((client, format!("Kubernetes {} answers at {server}.", version.git_version))),
        Err(failure) => anyhow::bail!(
            "The API server at {server} gives no version: {}. Check that it is up, and the address and \
             credentials in the kubeconfig's present context.",
            failure.cause()
        ),
    }
}

fn pod_security(namespace: &Namespace) -> Outcome {
    let name = namespace.name_any();
    if namespace.labels().get(ENFORCE_LABEL).is_some_and(|level| level == "restricted") {
        return (Verdict::Ok, format!("{name} enforces `restricted`."));
    }
    let detail = format!(
        "{name} does not enforce `restricted`, so Berth's credentials could start a privileged Pod. Run \
         `kubectl label --overwrite namespace {name} {ENFORCE_LABEL}=restricted`."
    );
    (Verdict::Warning, detail)
}

async fn rights(client: &Client, namespace: &str) -> Outcome {
    let wanted = RIGHTS.iter().flat_map(|&(resource, verbs)| verbs.iter().map(move |&verb| (verb, resource)));
    let reviews = wanted.map(|(verb, resource)| async move {
        let allowed = may(client, namespace, verb, resource).await?;
        Ok::<_, Failure>((!allowed).then(|| format!("{verb} {resource}")))
    });
    let missing: Vec<_> = match try_join_all(reviews).await {
        Ok(answers) => answers.into_iter().flatten().collect(),
        Err(failure) => {
            return (Verdict::Failed, detail(failure.explain("review Berth's rights", namespace)));
        }
    };
    if missing.is_empty() {
        return (Verdict::Ok, format!("Berth may manage Pods and Secrets in {namespace}."));
    }
    let missing = missing.join(", ");
    (Verdict::Failed, format!("In {namespace}, Berth may not: {missing}. Bind it to the Role in {MANIFEST}."))
}

async fn may(client: &Client, namespace: &str, verb: &str, resource: &str) -> Result<bool, Failure> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = ResourceAttributes {
        namespace: Some(namespace.into()),
        verb: Some(verb.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        ..ResourceAttributes::default()
    };
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        },
        ..SelfSubjectAccessReview::default()
    };
    let answer = send(Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// A dry run meets every quota, limit and policy that a real machine would.
async fn admission(client: &Client, settings: &KubernetesRuntime) -> Outcome {
    let (nobody, shape) = (Installation::new("doctor".into()), manifest::default_shape(settings));
    let pod = manifest::pod(&nobody, &MachineId::from_bytes([0; 10]), &shape, settings);
    let dry_run = PostParams { dry_run: true, field_manager: None };
    let reply =
        send(Api::<Pod>::namespaced(client.clone(), &settings.namespace).create(&dry_run, &pod)).await;
    match reply.map_err(|failure| failure.explain("create a Pod in a dry run", &settings.namespace)) {
        Ok(_) => (Verdict::Ok, "A machine's Pod is admitted in a dry run, which pulls no image.".into()),
        Err(RuntimeError::Unavailable(fault)) => (Verdict::Warning, fault.detail),
        Err(RuntimeError::Refused(fault)) => (Verdict::Failed, fault.detail),
    }
}

async fn network_policy(client: &Client, namespace: &str) -> Outcome {
    let api = Api::<NetworkPolicy>::namespaced(client.clone(), namespace);
    match send(api.list_metadata(&ListParams::default())).await {
        Ok(policies) if policies.items.is_empty() => (
            Verdict::Warning,
            format!(
                "{namespace} has none, so machines can reach each other and the cluster. Apply {MANIFEST}."
            ),
        ),
        Ok(policies) => {
            let names = policies.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(", ");
            (Verdict::Ok, format!("{namespace} has {names}."))
        }
        Err(failure) => unchecked(&failure, "list the NetworkPolicies", namespace),
    }
}

async fn isolation(client: &Client, settings: &KubernetesRuntime) -> Outcome {
    match probe::isolation(client, settings).await {
        Ok(Isolation::Enforced) => (
            Verdict::Ok,
            "NetworkPolicy is enforced: one Pod reached another only while a policy allowed it.".into(),
        ),
        Ok(Isolation::Open) => (
            Verdict::Warning,
            "Machines can reach each other: the network plugin ignores NetworkPolicy, or a policy admits \
             them. Before you run strangers' code, use a plugin that enforces it, such as Calico or Cilium, \
             and check the namespace's policies."
                .into(),
        ),
        Err(cause) => {
            let cause = cause.trim_end_matches('.');
            (Verdict::Warning, format!("Cannot tell whether NetworkPolicy is enforced: {cause}."))
        }
    }
}

/// What a RuntimeClass really runs is beyond the API server's knowledge.
fn kernel(settings: &KubernetesRuntime) -> Outcome {
    match &settings.options.runtime_class_name {
        Some(class) => (
            Verdict::Ok,
            format!("Machines use the RuntimeClass {class}, and have a kernel of their own if it is a sandbox."),
        ),
        None => (
            Verdict::Warning,
            "Machines have no RuntimeClass, so unless the nodes' default is a sandbox they share their \
             node's kernel, and a flaw in it exposes their neighbours. For strangers' code, install gVisor or \
             Kata Containers and name its class as runtimeClassName in BERTH_POD_OPTIONS."
                .into(),
        ),
    }
}

/// For a check that needs a right which the runtime itself can do without.
fn unchecked(failure: &Failure, action: &str, namespace: &str) -> Outcome {
    let cause = failure.cause();
    (
        Verdict::Warning,
        format!("Could not {action} of {namespace}: {cause}. The Role in {MANIFEST} allows it."),
    )
}

fn detail(error: RuntimeError) -> String {
    let (RuntimeError::Unavailable(fault) | RuntimeError::Refused(fault)) = error;
    fault.detail
}
