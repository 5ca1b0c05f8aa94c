//! The arbiter alone, with tokens that the tests sign themselves.

mod api;
mod operating;
mod race;
mod replicas;

use std::{sync::LazyLock, time::Duration};

use berth_client::{
    Actor, ActorKind, ConflictProblem, CreateReservation, Error, ProjectId, Reservation, ReservationStream,
    Reservations, Role,
};
use berth_harness::{arbiter::Arbiter, wait};
use berth_protocol::arbiter::{Claims, Lease, Revocation, Standing, UPKEEP_ROUTE, Upkeep};
use berth_service::{clock, random, token::Signer};
use futures::StreamExt;
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder};
use tokio::{task::JoinHandle, time::timeout};

const BINARY: &str = env!("CARGO_BIN_EXE_berth-arbiter");
const DATABASE: &str = "BERTH_ARBITER_DATABASE_URL";

static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::new(&[7; 32]).unwrap());

async fn start(variables: &[(&str, &str)]) -> Arbiter {
    let key = SIGNER.public_key().to_string();
    Arbiter::start(BINARY, &[&[("BERTH_ARBITER_PUBLIC_KEY", key.as_str())], variables].concat()).await
}

fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(wait::DEADLINE).build().unwrap()
}

fn in_seconds(seconds: u64) -> Timestamp {
    clock::after(clock::now(), Duration::from_secs(seconds))
}

/// A new project, as one replica serves it.
#[derive(Clone)]
struct Project {
    id: ProjectId,
    url: String,
}

impl Project {
    fn new(arbiter: &Arbiter) -> Self {
        Self { id: ProjectId::from_bytes(random::bytes()), url: arbiter.url.clone() }
    }

    fn through(&self, arbiter: &Arbiter) -> Self {
        Self { id: self.id.clone(), url: arbiter.url.clone() }
    }

    /// With a new lease.
    fn claims(&self, name: &str, role: Role) -> Claims {
        let holder = Actor { kind: ActorKind::Person, id: name.to_lowercase(), name: name.to_owned() };
        let standing = Standing::Holder { project: self.id.clone(), holder, role, request: None };
        Claims::new(random::hex::<10>(), in_seconds(3600), standing)
    }

    fn bearer(&self, claims: &Claims, signer: &Signer) -> Person {
        let token = signer.sign(claims);
        let client = berth_client::Arbiter::new(&self.url, &token).unwrap();
        Person { project: self.clone(), lease: claims.jti.clone(), token, client, http: http() }
    }

    fn person(&self, name: &str, role: Role) -> Person {
        self.bearer(&self.claims(name, role), &SIGNER)
    }

    fn members<const N: usize>(&self, names: [&str; N]) -> [Person; N] {
        names.map(|name| self.person(name, Role::Member))
    }

    fn orchestrator(&self) -> Person {
        self.bearer(&Claims::new("upkeep".into(), in_seconds(3600), Standing::Orchestrator), &SIGNER)
    }

    async fn keep_up(&self, upkeep: &Upkeep) {
        assert_eq!(self.orchestrator().upkeep(upkeep).send().await.unwrap().status(), 204);
    }

    async fn state(&self) -> Reservations {
        next(&mut self.person("Onlooker", Role::Viewer).follow().await).await.unwrap()
    }

    async fn until_waiting(&self, names: &[&str]) {
        let mut stream = self.person("Onlooker", Role::Viewer).follow().await;
        while !next(&mut stream).await.unwrap().waiting.iter().map(|waiter| &waiter.holder.name).eq(names) {}
    }
}

#[derive(Clone)]
struct Person {
    project: Project,
    lease: String,
    token: String,
    client: berth_client::Arbiter,
    http: reqwest::Client,
}

impl Person {
    async fn ask(&self, wanted: CreateReservation) -> Result<Reservation, Error> {
        self.client.reserve(&self.project.id, &wanted).await
    }

    async fn reserve(&self, paths: &[&str]) -> Result<Reservation, Error> {
        self.ask(CreateReservation::new(paths.iter().copied())).await
    }

    fn queue(&self, paths: &[&str]) -> JoinHandle<Result<Reservation, Error>> {
        let (person, wanted) = (self.clone(), patiently(paths));
        tokio::spawn(async move { person.ask(wanted).await })
    }

    /// [`Self::queue`], with an `Idempotency-Key`.
    fn keyed(&self, key: &str, paths: &[&str]) -> RequestBuilder {
        self.call(Method::POST, "").header("idempotency-key", key).json(&patiently(paths))
    }

    async fn release(&self, reservation: &Reservation) -> Result<(), Error> {
        self.client.release(&self.project.id, &reservation.id).await
    }

    async fn renew(&self, reservation: &Reservation) -> Result<Reservation, Error> {
        self.client.renew(&self.project.id, &reservation.id, &Default::default()).await
    }

    async fn follow(&self) -> ReservationStream {
        self.client.follow(&self.project.id).await.unwrap()
    }

    fn call(&self, method: Method, rest: &str) -> RequestBuilder {
        let Project { id, url } = &self.project;
        self.http
            .request(method, format!("{url}/v1/projects/{id}/reservations{rest}"))
            .bearer_auth(&self.token)
    }

    fn upkeep(&self, upkeep: &Upkeep) -> RequestBuilder {
        self.http.post(format!("{}{UPKEEP_ROUTE}", self.project.url)).bearer_auth(&self.token).json(upkeep)
    }

    fn as_lease(&self) -> Lease {
        Lease { project: self.project.id.clone(), id: self.lease.clone() }
    }

    fn revocation(&self) -> Upkeep {
        Upkeep { revoke: vec![Revocation { lease: self.as_lease(), until: in_seconds(3600) }], renew: vec![] }
    }
}

fn patiently(paths: &[&str]) -> CreateReservation {
    CreateReservation::new(paths.iter().copied()).wait_seconds(wait::DEADLINE.as_secs() - 10)
}

async fn next(stream: &mut ReservationStream) -> Result<Reservations, Error> {
    timeout(wait::DEADLINE, stream.next()).await.expect("an event comes").expect("an error comes last")
}

/// The code with which a stream ends.
async fn end_of(mut stream: ReservationStream) -> String {
    loop {
        if let Err(error) = next(&mut stream).await {
            return code::<()>(Err(error));
        }
    }
}

fn code<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    let error = outcome.unwrap_err();
    error.problem().unwrap_or_else(|| panic!("not a refusal: {error:?}")).code.clone()
}

fn conflict(outcome: Result<Reservation, Error>) -> ConflictProblem {
    match outcome {
        Err(Error::Reserved(refusal)) => refusal,
        other => panic!("not a conflict: {other:?}"),
    }
}

async fn granted(request: RequestBuilder) -> Reservation {
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), 201, "{}", response.text().await.unwrap());
    response.json().await.unwrap()
}

/// Asserts the status and the code, and gives the detail.
async fn refused(request: RequestBuilder, status: u16, code: &str) -> String {
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), status, "{}", response.text().await.unwrap());
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    let problem: berth_client::Problem = response.json().await.unwrap();
    assert_eq!(problem.code, code, "{problem}");
    problem.detail
}
