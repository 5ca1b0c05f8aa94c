//! One request to the API server: its time limit, and what its failure means to Berth.

use std::{error::Error, time::Duration};

use berth_protocol::api::Fault;
use kube::{Resource, ResourceExt, core::Status};

use crate::runtime::RuntimeError;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough for admission webhooks, which have 10 s each by default.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum Failure {
    /// The API server, or something in front of it, answered with an error.
    Answered(Box<Status>),
    /// No answer came, for this reason.
    Silent(String),
    /// A deleted object is still there.
    Lingering { name: String, finalizers: Vec<String> },
}

pub async fn send<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(TIMEOUT, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) => Err(Failure::Answered(status)),
        Ok(Err(error)) => Err(Failure::silent(&error)),
        Err(_elapsed) => Err(Failure::Silent(format!("no reply in {} s", TIMEOUT.as_secs()))),
    }
}

/// Turns "there is no such object" into `None`.
///
/// Only the API server's own word counts. kube's `get_opt` takes any 404, also that of a proxy
/// which has lost its route, and every machine would then look gone.
pub fn optional<T>(reply: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match reply {
        Ok(object) => Ok(Some(object)),
        Err(Failure::Answered(status)) if status.reason == "NotFound" => Ok(None),
        Err(failure) => Err(failure),
    }
}

impl Failure {
    /// Keeps the innermost cause: the layers around it say no more than "client error".
    pub fn silent(error: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        Self::Silent(causes.last().unwrap_or(error).to_string())
    }

    pub fn lingering(object: &impl Resource) -> Self {
        Self::Lingering { name: object.name_any(), finalizers: object.finalizers().to_vec() }
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Answered(status) if status.is_already_exists())
    }

    /// Says whether trying again may help, and what a person can do. `action` follows "could not".
    pub fn explain(&self, action: &str, namespace: &str) -> RuntimeError {
        let (class, code, remedy) = self.classify();
        let cause = self.cause();
        class(Fault::new(code, format!("Could not {action} in the namespace {namespace}: {cause}. {remedy}")))
    }

    pub fn cause(&self) -> String {
        match self {
            Self::Answered(status) if status.message.is_empty() => format!("HTTP status {}", status.code),
            Self::Answered(status) => quote(&status.message),
            Self::Silent(cause) => quote(cause),
            Self::Lingering { name, finalizers } => {
                format!("{name} is held by the finalizers {finalizers:?}")
            }
        }
    }

    fn classify(&self) -> (fn(Fault) -> RuntimeError, &'static str, &'static str) {
        use RuntimeError::{Refused, Unavailable};
        const UNAVAILABLE: &str = "cluster_unavailable";
        const CHECK_THE_SERVER: &str = "Check that the Kubernetes API server is up and can be reached.";

        let status = match self {
            Self::Answered(status) => status,
            Self::Silent(_) => return (Unavailable, UNAVAILABLE, CHECK_THE_SERVER),
            Self::Lingering { .. } => {
                return (Unavailable, UNAVAILABLE, "Check the controllers that own them, or remove them.");
            }
        };
        // A quota, RBAC and admission all answer 403, and differ only in their words.
        let says = |words| status.message.contains(words);
        match status.code {
            403 if says("exceeded quota") => (
                Unavailable,
                "quota_exceeded",
                "Close another project, or raise the namespace's ResourceQuota.",
            ),
            403 if says("status unknown for quota") || says("error looking up service account") => {
                (Unavailable, UNAVAILABLE, "This passes once Kubernetes' controllers have caught up.")
            }
            403 if says("is being terminated") => {
                (Refused, "namespace_missing", "Create the namespace again, or set BERTH_NAMESPACE.")
            }
            403 if says("cannot ") && says(" resource ") => (
                Refused,
                "cluster_forbidden",
                "Check that the namespace exists and that Berth has its Role there; `berth doctor` lists \
                 the missing rights.",
            ),
            401 => (Refused, "cluster_forbidden", "Renew the credentials in Berth's kubeconfig."),
            404 if status.reason == "NotFound" => {
                (Refused, "namespace_missing", "Create the namespace, or set BERTH_NAMESPACE.")
            }
            409 if status.is_already_exists() => {
                (Refused, "machine_exists", "Open the project again, for a machine with another name.")
            }
            400 | 403 | 413 | 422 => (
                Refused,
                "machine_refused",
                "Change Berth's image, CPU or memory setting, or the cluster's admission policy.",
            ),
            _ => (Unavailable, UNAVAILABLE, CHECK_THE_SERVER),
        }
    }
}

/// Another program's words as part of a sentence: one line of bounded length.
pub fn quote(text: &str) -> String {
    const LIMIT: usize = 700;
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(LIMIT) {
        Some((end, _)) => format!("{} [cut]", &line[..end]),
        None => line.trim_end_matches('.').to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_told_from_trouble_that_passes() {
        let rbac = r#"pods is forbidden: User "x" cannot create resource "pods" in API group """#;
        for (code, reason, message, expected) in [
            (403, "Forbidden", "exceeded quota: q, requested: pods=1", "unavailable quota_exceeded"),
            (403, "Forbidden", "status unknown for quota: q", "unavailable cluster_unavailable"),
            (
                403,
                "Forbidden",
                "error looking up service account a/default",
                "unavailable cluster_unavailable",
            ),
            (403, "Forbidden", "failed quota: q: must specify limits.gpu", "refused machine_refused"),
            (403, "Forbidden", r#"violates PodSecurity "restricted:latest""#, "refused machine_refused"),
            (403, "Forbidden", "namespace a because it is being terminated", "refused namespace_missing"),
            (403, "Forbidden", rbac, "refused cluster_forbidden"),
            (401, "Unauthorized", "Unauthorized", "refused cluster_forbidden"),
            (404, "NotFound", r#"namespaces "a" not found"#, "refused namespace_missing"),
            (404, "", "default backend - 404", "unavailable cluster_unavailable"),
            (
                409,
                "Conflict",
                "Operation cannot be fulfilled on resourcequotas",
                "unavailable cluster_unavailable",
            ),
            (422, "Invalid", "spec.containers[0].image: Required value", "refused machine_refused"),
            (429, "", "Too many requests, please try again later", "unavailable cluster_unavailable"),
            (500, "InternalError", "failed calling webhook", "unavailable cluster_unavailable"),
        ] {
            let failure = Failure::Answered(Status::failure(message, reason).with_code(code).boxed());
            let (class, fault) = match failure.explain("create it", "a") {
                RuntimeError::Unavailable(fault) => ("unavailable", fault),
                RuntimeError::Refused(fault) => ("refused", fault),
            };
            assert_eq!(format!("{class} {}", fault.code), expected, "{message}");
            assert!(fault.detail.contains(message), "{fault}");
        }
    }

    #[test]
    fn a_quotation_is_one_bounded_line() {
        assert_eq!(quote("no\n\x1b[2Jgit.\n"), "no [2Jgit");
        assert_eq!(quote(&"é".repeat(5000)), "é".repeat(700) + " [cut]");
    }
}
