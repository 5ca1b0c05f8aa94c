//! The orchestrator's dealings with the arbiter: it signs tokens, calls for agents and for the API's
//! writes, and says which leases go on. Nothing that opens, saves or closes a project comes through here.

mod child;
mod upkeep;

use std::{sync::Arc, time::Duration};

use berth_protocol::{
    ProjectId, RequestId, ReservationId,
    api::{Actor, ConflictProblem, CreateReservation, Page, Problem, RenewReservation, Reservation, Role},
    arbiter::{Claims, MAX_WAIT_SECONDS, Standing},
};
use berth_service::{
    problem::Refusal,
    token::{PublicKey, Signer},
};
use http::{Method, StatusCode};
use reqwest::RequestBuilder;
use serde::de::DeserializeOwned;
use tokio::{sync::Notify, task::JoinSet};

use self::child::Child;
use crate::{
    clock,
    config::{AccessSettings, ArbiterPlace, ArbiterSettings},
    metrics::METRICS,
    store::Store,
};

/// How long an answer may take, on top of any wait that was asked for.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// How long a token for one call counts after its wait, which allows for clocks that differ.
const TOKEN_LIFE: Duration = Duration::from_secs(60);

const NO_ARBITER: &str = "no file can be reserved: BERTH_ARBITER is false, or berth-arbiter is not installed";
const NOT_AN_ARBITER: &str = "what answers at BERTH_ARBITER_URL is not an arbiter";

pub struct Arbiter {
    store: Store,
    signer: Signer,
    /// Absent if the installation has no arbiter. Tokens are signed even so, for the day that it gets one.
    address: Option<Address>,
    child: Option<Arc<Child>>,
    http: reqwest::Client,
    nudged: Notify,
}

/// Each without a slash at the end.
struct Address {
    own: String,
    public: String,
}

/// On whose behalf a call is made. It never has the role of an admin.
#[derive(Clone)]
pub struct Party {
    pub project: ProjectId,
    pub holder: Actor,
    pub lease: String,
    pub request: Option<RequestId>,
}

pub type Answer<T> = Result<T, ConflictProblem>;

impl Arbiter {
    /// It does not wait for the arbiter, which need not be up.
    pub async fn start(
        settings: Option<ArbiterSettings>,
        access: &AccessSettings,
        canvas: berth_web::Addresses,
        store: &Store,
        workers: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<Self>> {
        let signer = Signer::new(&store.signing_seed().await?)?;
        let (mut address, mut child) = (None, None);
        if let Some(ArbiterSettings { place, public_url }) = settings {
            let own = match place {
                ArbiterPlace::Elsewhere(url) => url.as_str().trim_end_matches('/').to_owned(),
                ArbiterPlace::Child(settings) => {
                    let started = Arc::new(Child::new(settings, signer.public_key(), access, canvas).await?);
                    workers.spawn(started.clone().keep_running());
                    child.insert(started).url()?
                }
            };
            let public =
                public_url.map_or_else(|| own.clone(), |url| url.as_str().trim_end_matches('/').into());
            address = Some(Address { own, public });
        } else {
            tracing::warn!("{NO_ARBITER}");
        }
        let http = client(address.as_ref().map_or("", |address| &address.own))?;
        let arbiter =
            Arc::new(Self { store: store.clone(), signer, address, child, http, nudged: Notify::new() });
        if arbiter.exists() {
            workers.spawn(arbiter.clone().keep_up());
        }
        Ok(arbiter)
    }

    pub fn exists(&self) -> bool {
        self.address.is_some()
    }

    pub fn public_url(&self) -> Option<&str> {
        self.address.as_ref().map(|address| address.public.as_str())
    }

    pub fn public_key(&self) -> PublicKey {
        self.signer.public_key()
    }

    pub fn sign(&self, claims: &Claims) -> String {
        self.signer.sign(claims)
    }

    /// Dropping it ends the wait.
    pub async fn reserve(&self, party: &Party, wanted: &CreateReservation) -> Answer<Reservation> {
        let wait = Duration::from_secs(wanted.wait_seconds.unwrap_or(0).min(MAX_WAIT_SECONDS));
        read(self.send(self.request_for(party, Method::POST, "", wait).json(wanted)).await?).await
    }

    pub async fn renew(&self, party: &Party, id: &ReservationId) -> Answer<Reservation> {
        let request = self.request_for(party, Method::POST, &format!("/{id}/renew"), Duration::ZERO);
        read(self.send(request.json(&RenewReservation::default())).await?).await
    }

    pub async fn release(&self, party: &Party, id: &ReservationId) -> Answer<()> {
        self.send(self.request_for(party, Method::DELETE, &format!("/{id}"), Duration::ZERO)).await.map(drop)
    }

    pub async fn list(&self, party: &Party, cursor: Option<&str>) -> Answer<Page<Reservation>> {
        let request = self.request_for(party, Method::GET, "", Duration::ZERO);
        read(self.send(request.query(&[("cursor", cursor), ("limit", Some("500"))])).await?).await
    }

    fn request_for(&self, party: &Party, method: Method, rest: &str, wait: Duration) -> RequestBuilder {
        let Party { project, holder, lease, request } = party.clone();
        let route = format!("/v1/projects/{project}/reservations{rest}");
        self.request(
            method,
            &route,
            wait,
            lease,
            Standing::Holder { project, holder, role: Role::Member, request },
        )
    }

    fn request(
        &self,
        method: Method,
        route: &str,
        wait: Duration,
        lease: String,
        standing: Standing,
    ) -> RequestBuilder {
        let token = self.sign(&Claims::new(lease, clock::after(clock::now(), wait + TOKEN_LIFE), standing));
        let base = self.address.as_ref().map_or("", |address| &address.own);
        self.http.request(method, format!("{base}{route}")).bearer_auth(token).timeout(wait + ANSWER_LIMIT)
    }

    async fn send(&self, request: RequestBuilder) -> Answer<reqwest::Response> {
        let answer = match &self.child {
            Some(child) => tokio::select! {
                biased;
                () = child.broken() => Err(unavailable("it keeps ending, and the log says why")),
                answer = call(request) => answer,
            },
            None => call(request).await,
        };
        METRICS.arbiter_called(answer.as_ref().err().is_none_or(|refusal| !is_outage(&refusal.problem)));
        answer
    }
}

/// Says where the arbiter is, or why files could not be reserved.
pub async fn examine(settings: Option<&ArbiterSettings>) -> Result<String, String> {
    match &settings.ok_or(NO_ARBITER)?.place {
        ArbiterPlace::Child(child) => Ok(format!("the server starts {}", child.program.display())),
        ArbiterPlace::Elsewhere(url) => {
            let url = url.as_str().trim_end_matches('/');
            let request = client(url).map_err(|error| error.to_string())?.get(format!("{url}/readyz"));
            let ready = call(request.timeout(ANSWER_LIMIT)).await;
            ready.map(|_| format!("ready at {url}")).map_err(|refusal| refusal.problem.detail)
        }
    }
}

fn client(url: &str) -> reqwest::Result<reqwest::Client> {
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    // The host may have no CA certificates.
    let http = if url.starts_with("https:") { http } else { http.tls_certs_only([]) };
    http.connect_timeout(ANSWER_LIMIT / 2).build()
}

async fn call(request: RequestBuilder) -> Answer<reqwest::Response> {
    let response = request.send().await.map_err(|error| {
        unavailable(if error.is_timeout() { "it does not answer" } else { "it cannot be reached" })
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    Err(match read::<ConflictProblem>(response).await? {
        refusal if refusal.problem.code == "key_revoked" => refusal,
        _ if status == StatusCode::UNAUTHORIZED => {
            unavailable("it refuses this server's tokens, so it has another public key or a wrong clock")
        }
        refusal if refusal.problem.code == "no_such_route" => unavailable(NOT_AN_ARBITER),
        refusal if status.is_server_error() => unavailable(&format!("it says `{}`", refusal.problem.code)),
        refusal => refusal,
    })
}

async fn read<T: DeserializeOwned>(response: reqwest::Response) -> Answer<T> {
    let body = response.bytes().await.map_err(|_| unavailable("its answer broke off"))?;
    serde_json::from_slice(&body).map_err(|_| unavailable(NOT_AN_ARBITER))
}

fn is_outage(problem: &Problem) -> bool {
    problem.code == "arbiter_unavailable"
}

fn unavailable(cause: &str) -> ConflictProblem {
    let detail = format!(
        "The arbiter, which decides who holds a file, is not available: {cause}. Try again. Checkpoints and pushes go on meanwhile."
    );
    let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "arbiter_unavailable", detail);
    ConflictProblem::new(refusal.into_problem(), Vec::new())
}
