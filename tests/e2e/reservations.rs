//! The orchestrator with its arbiter: tokens, the API's writes, and outages.

use std::fs;

use berth_client::{
    Arbiter, CloseProject, CreateProjectToken, CreateReservation, Error, Project, Reservation, Role, Wait,
};
use berth_harness::{process, server::Server, wait};
use futures::{StreamExt, channel::mpsc};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    berth::{clone, embedded},
    callers::{Reply, Who, text},
};

/// A person with a project token, at both addresses.
pub struct Person {
    pub api: Who,
    pub arbiter: Arbiter,
    project: Project,
}

impl Person {
    pub async fn join(server: &Server, project: &Project, name: &str, role: Role) -> Self {
        Self::invited_by(&Who::operator(server), project, name, role).await
    }

    async fn invited_by(minter: &Who, project: &Project, name: &str, role: Role) -> Self {
        let wanted = json!(CreateProjectToken::new(name.to_lowercase(), name, role));
        let made = minter.send(&format!("POST /v1/projects/{}/tokens", project.id), wanted).await.ok();
        let token = text(&made["token"]);
        let arbiter = Arbiter::new(&text(&made["arbiter_url"]), &token).unwrap();
        Self { api: minter.with_key(&token), arbiter, project: project.clone() }
    }

    pub async fn reserve(&self, paths: &[&str]) -> Result<Reservation, Error> {
        self.arbiter.reserve(&self.project.id, &CreateReservation::new(paths.iter().copied())).await
    }

    /// Each reservation as its holder's name and its paths.
    pub async fn sees(&self) -> Vec<String> {
        let page = self.arbiter.reservations(&self.project.id, None).await.unwrap();
        page.items.iter().map(|held| format!("{}: {}", held.holder.name, held.paths.join(" "))).collect()
    }

    pub async fn until_sees(&self, wanted: &[&str]) {
        wait::until(&format!("{wanted:?} to be held"), async || (self.sees().await == wanted).then_some(()))
            .await;
    }

    fn request(&self, method: &str, rest: &str) -> reqwest::RequestBuilder {
        self.api.request(&format!("{method} /v1/projects/{}{rest}", self.project.id))
    }

    async fn call(&self, method: &str, rest: &str) -> Reply {
        Reply::to(self.request(method, rest)).await
    }

    async fn write(&self, path: &str) -> Reply {
        Reply::to(self.request("PUT", &format!("/files/{path}")).body("new")).await
    }
}

fn code<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    outcome.unwrap_err().problem().unwrap().code.clone()
}

#[tokio::test]
async fn a_write_a_delete_and_a_restore_respect_what_someone_else_holds() {
    let server = embedded(&[]).await;
    let project = server.open("shared").await;
    server
        .bash(
            &project,
            "mkdir -p src/deep src2; echo old >src/deep/a; ln -s src/deep link; ln -s link/a alias",
        )
        .await;
    let checkpoint = server.client.checkpoint(&project.id, Wait::Settled).await.unwrap().commit.unwrap();
    let restore = format!("/checkpoints/{checkpoint}/restore");
    let mel = Person::join(&server, &project, "Mel", Role::Member).await;
    let ada = Person::join(&server, &project, "Ada", Role::Admin).await;
    let held = mel.reserve(&["src/deep/a", "caf\u{e9}/"]).await.unwrap();

    let (direct, linked, aliased, decomposed, tree, file, rewind) = tokio::join!(
        ada.write("src/deep/a"),
        ada.write("link/a"),
        ada.write("alias"),
        ada.write("cafe\u{301}/x"),
        ada.call("DELETE", "/files/src?recursive=true"),
        ada.call("DELETE", "/files/link/a"),
        ada.call("POST", &restore),
    );
    for refused in [&direct, &linked, &aliased, &decomposed, &tree, &file, &rewind] {
        assert_eq!(refused.refusal(), (409, "reservation_conflict"), "{}", refused.body);
        assert!(text(&refused.body["detail"]).contains("Mel"), "{}", refused.body);
        assert_eq!(refused.body["conflicts"][0]["reservation_id"], held.id.as_str());
        assert_eq!(refused.body["conflicts"][0]["expires_at"], json!(held.expires_at));
    }
    let as_operator = server.client.restore(&project.id, &checkpoint, Wait::No).await;
    assert!(
        matches!(as_operator, Err(Error::Reserved(refusal)) if refusal.conflicts[0].holder.name == "Mel")
    );
    assert_eq!(server.bash(&project, "cat src/deep/a").await, "old\n");

    ada.write("src2/a").await.ok();
    ada.write("src/deep/b").await.ok();
    ada.call("PUT", "/files/src/").await.ok();
    ada.call("DELETE", "/files/alias").await.ok();
    mel.write("src/deep/a").await.ok();
    mel.call("POST", &restore).await.ok();
    assert_eq!(
        ada.sees().await,
        ["Mel: caf\u{e9}/ src/deep/a"],
        "a write lets go of its own, and of no more"
    );
    ada.arbiter.release(&project.id, &held.id).await.unwrap();

    // An upload whose reservation an admin takes away does not land on the next holder's work.
    let (sender, body) = mpsc::unbounded::<Result<&'static str, std::io::Error>>();
    sender.unbounded_send(Ok("late")).unwrap();
    let upload =
        tokio::spawn(Reply::to(mel.request("PUT", "/files/taken").body(reqwest::Body::wrap_stream(body))));
    ada.until_sees(&["Mel: taken"]).await;
    let hold = ada.arbiter.reservations(&project.id, None).await.unwrap().items.remove(0);
    ada.arbiter.release(&project.id, &hold.id).await.unwrap();
    ada.write("taken").await.ok();
    drop(sender);
    assert_eq!(upload.await.unwrap().refusal(), (409, "reservation_lost"));
    assert_eq!(server.bash(&project, "cat taken").await, "new");

    // An upload holds its file until it ends, also when it breaks off.
    let (sender, body) = mpsc::unbounded::<Result<&'static str, std::io::Error>>();
    sender.unbounded_send(Ok("slow")).unwrap();
    let upload = tokio::spawn(ada.request("PUT", "/files/big").body(reqwest::Body::wrap_stream(body)).send());
    mel.until_sees(&["Ada: big"]).await;
    assert_eq!(code(mel.reserve(&["big"]).await), "reservation_conflict");
    upload.abort();
    sender.unbounded_send(Err(std::io::Error::other("gone"))).ok();
    mel.until_sees(&[]).await;
}

#[tokio::test]
async fn a_token_counts_at_the_arbiter_only_for_its_project_and_role_and_until_it_is_revoked() {
    let server = embedded(&[]).await;
    let operator = Who::operator(&server);
    let (project, other) = tokio::join!(server.open("one"), server.open("other"));
    let ada = Person::join(&server, &project, "Ada", Role::Admin).await;
    let mel = Person::invited_by(&ada.api, &project, "Mel", Role::Member).await;
    let viewer = Person::join(&server, &project, "Vic", Role::Viewer).await;
    let held = mel.reserve(&["a"]).await.unwrap();
    let mut stream = mel.arbiter.follow(&project.id).await.unwrap();
    assert_eq!(stream.next().await.unwrap().unwrap().items, std::slice::from_ref(&held));

    let url = server.arbiter_url.as_deref().unwrap();
    let stranger = Person::join(&server, &other, "Mel", Role::Admin).await;
    let with = |token: &str| Arbiter::new(url, token).unwrap();
    // The viewer's signature under the admin's claims.
    let mut spliced: Vec<_> = viewer.api.key.split('.').collect();
    spliced[1] = ada.api.key.split('.').nth(1).unwrap();
    for (arbiter, expected) in [
        (viewer.arbiter.clone(), "forbidden"),
        (stranger.arbiter.clone(), "project_not_found"),
        (with(&spliced.join(".")), "unauthorized"),
        (with(&server.key), "unauthorized"),
    ] {
        assert_eq!(code(arbiter.release(&project.id, &held.id).await), expected);
        assert_eq!(code(arbiter.reserve(&project.id, &CreateReservation::new(["b"])).await), expected);
    }
    assert_eq!(code(stranger.arbiter.release(&other.id, &held.id).await), "reservation_not_found");
    assert_eq!(viewer.sees().await, ["Mel: a"]);

    // Mel's token goes with the one that minted it.
    operator.call(&format!("DELETE /v1/projects/{}/tokens?subject=ada", project.id)).await.ok();
    viewer.until_sees(&[]).await;
    assert_eq!(code(mel.reserve(&["a"]).await), "key_revoked");
    let last = stream.fold(None, async |_, item| Some(item)).await;
    assert_eq!(code(last.unwrap()), "key_revoked");

    let longest = "\u{1f600}".repeat(200);
    let wordy = Person::join(&server, &project, &longest, Role::Member).await;
    assert!(wordy.api.key.len() < 3000, "{}", wordy.api.key.len());
    assert_eq!(wordy.reserve(&["a"]).await.unwrap().holder.name, longest);
    assert!(!server.log().contains(&ada.api.key[20..80]));
}

#[tokio::test]
async fn the_embedded_arbiter_is_started_again_holds_no_secret_and_ends_with_its_server() {
    let secret = "an-encryption-key-for-the-orchestrator-alone";
    let mut server = embedded(&[("BERTH_ENCRYPTION_KEY", secret)]).await;
    let project = server.open("kept").await;
    let mel = Person::join(&server, &project, "Mel", Role::Member).await;
    let first = mel.reserve(&["a"]).await.unwrap();
    let child = process::child_named(server.pid(), "berth-arbiter").unwrap();
    let environment = fs::read(format!("/proc/{child}/environ")).unwrap();
    let environment = String::from_utf8_lossy(&environment);
    assert!(environment.contains("BERTH_ARBITER_PUBLIC_KEY") && !environment.contains(secret));

    process::signal(child, Signal::SIGKILL);
    let second = wait::until("the arbiter to be back", async || mel.reserve(&["b"]).await.ok()).await;
    assert!(second.fence > first.fence);

    let child = process::child_named(server.pid(), "berth-arbiter").unwrap();
    server.kill();
    wait::until("the arbiter to end", async || (!process::is_alive(child)).then_some(())).await;
    server.start_again().await;
    mel.until_sees(&["Mel: a", "Mel: b"]).await;
}

#[tokio::test]
async fn with_the_arbiter_down_only_reserving_fails_and_it_comes_back_with_nothing_forgotten() {
    let mut server = embedded(&[]).await;
    let project = server.open("steady").await;
    let mel = Person::join(&server, &project, "Mel", Role::Member).await;
    let ada = Person::join(&server, &project, "Ada", Role::Member).await;
    let held = mel.reserve(&["a"]).await.unwrap();
    ada.reserve(&["b"]).await.unwrap();

    // It cannot start while a directory is in its database's place.
    let (database, aside) = (server.data_dir.join("arbiter.db"), server.scratch().join("aside"));
    let child = process::child_named(server.pid(), "berth-arbiter").unwrap();
    server.kill();
    wait::until("the arbiter to end", async || (!process::is_alive(child)).then_some(())).await;
    fs::rename(&database, &aside).unwrap();
    fs::create_dir(&database).unwrap();
    server.start_again().await;

    let refused = mel.write("c").await;
    assert_eq!(refused.refusal(), (503, "arbiter_unavailable"), "{}", refused.body);
    assert!(text(&refused.body["detail"]).contains("who holds a file"));
    let operator = Who::operator(&server);
    assert!(text(&operator.call("GET /metrics").await.ok()).contains("\nberth_arbiter_reachable 0\n"));
    operator.call(&format!("DELETE /v1/projects/{}/tokens?subject=ada", project.id)).await.ok();
    let opened = server.open("meanwhile").await;
    server.bash(&opened, "echo saved >work").await;
    assert!(server.client.checkpoint(&opened.id, Wait::Settled).await.unwrap().pushed);
    assert_eq!(clone(&server.close(&opened).await).read("work").unwrap(), "saved\n");
    server.client.close(&project.id, &CloseProject::default(), Wait::Settled).await.unwrap();

    fs::remove_dir(&database).unwrap();
    fs::rename(&aside, &database).unwrap();
    mel.until_sees(&["Mel: a"]).await;
    assert_eq!(mel.arbiter.reservation(&project.id, &held.id).await.unwrap(), held);
    assert_eq!(code(ada.reserve(&["b"]).await), "key_revoked");
}

#[tokio::test]
async fn without_an_arbiter_every_write_goes_ahead() {
    let server = embedded(&[("BERTH_ARBITER", "false")]).await;
    let (operator, project) = (Who::operator(&server), server.open("alone").await.id);
    let token = json!(CreateProjectToken::new("mel", "Mel", Role::Member));
    assert!(
        operator.send(&format!("POST /v1/projects/{project}/tokens"), token).await.ok()["arbiter_url"]
            .is_null()
    );
    operator.call(&format!("PUT /v1/projects/{project}/files/a")).await.ok();
    assert_eq!(process::child_named(server.pid(), "berth-arbiter"), None);
}
