//! The whole API, on each database.

use berth_client::{Page, RenewReservation};
use berth_harness::postgres::Postgres;
use serde_json::json;

use super::*;

#[tokio::test]
async fn the_api_works_on_sqlite() {
    whole_api(start(&[]).await).await;
}

#[tokio::test]
async fn the_api_works_on_postgres() {
    let postgres = Postgres::start().await;
    whole_api(start(&[(DATABASE, &postgres.url)]).await).await;
}

async fn whole_api(mut arbiter: Arbiter) {
    let project = || Project::new(&arbiter);
    tokio::join!(
        Box::pin(paths_are_held_all_or_nothing(project())),
        Box::pin(only_the_holder_or_an_admin_renews_and_releases(project())),
        Box::pin(the_queue_is_fair(project())),
        Box::pin(a_holder_passes_who_waits_for_it_and_a_cycle_is_refused(project())),
        Box::pin(time_ends_reservations_waits_and_streams(project())),
        Box::pin(a_retry_gets_the_first_calls_place_and_answer(project())),
        Box::pin(no_bad_token_changes_a_holder(project(), project())),
        Box::pin(a_lease_is_renewed_revoked_and_moved(project())),
        Box::pin(a_bad_call_names_its_cause(project())),
        Box::pin(limits_say_what_they_are(project())),
    );
    a_restart_forgets_nothing(&mut arbiter).await;
}

async fn paths_are_held_all_or_nothing(project: Project) {
    let [ada, bob] = project.members(["Ada", "Bob"]);
    let held = ada.reserve(&["src/", "/workspace/a//b", "a/./b", "cafe\u{301}"]).await.unwrap();
    assert_eq!(held.paths, ["a/b", "caf\u{e9}", "src/"]);
    assert_eq!((held.fence, clock::between(held.created_at, held.expires_at).as_secs()), (1, 300));
    for path in ["a/b", "a/", "src/x/y", "src", "caf\u{e9}", "./"] {
        assert_eq!(code(bob.reserve(&["free", path]).await), "reservation_conflict", "{path}");
    }
    let ConflictProblem { problem, conflicts, .. } = conflict(bob.reserve(&["src/x"]).await);
    assert!(
        problem.detail.starts_with(&format!("Ada holds `src/` until {:.0}.", held.expires_at)),
        "{problem}"
    );
    assert_eq!(
        (conflicts[0].reservation_id.as_ref(), conflicts[0].expires_at),
        (Some(&held.id), held.expires_at)
    );
    assert_eq!(conflicts[0].paths, ["src/"]);
    assert_eq!(project.state().await.items, std::slice::from_ref(&held));

    assert_eq!(bob.reserve(&["src2/x", "free"]).await.unwrap().fence, 2);
    assert_eq!(ada.reserve(&["src/x"]).await.unwrap().fence, 3, "nobody is in their own way");
    let again = ada.ask(CreateReservation::new(held.paths.clone()).ttl_seconds(900)).await.unwrap();
    assert!(again.id == held.id && again.fence == 1 && again.expires_at > held.expires_at);
    assert_eq!(bob.client.reservation(&project.id, &held.id).await.unwrap(), again);

    let page = async |query: &str| {
        let page: Page<Reservation> =
            bob.call(Method::GET, query).send().await.unwrap().json().await.unwrap();
        (page.items.iter().map(|held| held.fence).collect::<Vec<_>>(), page.next_cursor)
    };
    let (fences, cursor) = page("?limit=2").await;
    assert_eq!(fences, [1, 2]);
    assert_eq!(page(&format!("?limit=1&cursor={}", cursor.unwrap())).await, (vec![3], None));
}

async fn only_the_holder_or_an_admin_renews_and_releases(project: Project) {
    let [ada, bob] = project.members(["Ada", "Bob"]);
    let (admin, viewer) = (project.person("Root", Role::Admin), project.person("Ada", Role::Viewer));
    let held = ada.reserve(&["a"]).await.unwrap();
    for other in [&bob, &viewer] {
        assert_eq!([code(other.renew(&held).await), code(other.release(&held).await)], ["forbidden"; 2]);
    }
    assert_eq!(code(viewer.reserve(&["b"]).await), "forbidden");
    assert_eq!(
        viewer.client.reservations(&project.id, None).await.unwrap().items,
        std::slice::from_ref(&held)
    );

    let mut longer = RenewReservation::default();
    longer.ttl_seconds = Some(5000);
    assert!(ada.client.renew(&project.id, &held.id, &longer).await.unwrap().expires_at > in_seconds(4000));
    let renewed = admin.renew(&held).await.unwrap();
    assert!(
        renewed.expires_at > in_seconds(4000) && renewed.holder == held.holder && renewed.fence == held.fence
    );
    admin.release(&held).await.unwrap();
    assert_eq!([code(ada.renew(&held).await), code(ada.release(&held).await)], ["reservation_not_found"; 2]);
}

async fn the_queue_is_fair(project: Project) {
    let [ada, bob, cy, di] = project.members(["Ada", "Bob", "Cy", "Di"]);
    let held = ada.reserve(&["src/a"]).await.unwrap();
    let bobs = bob.queue(&["src/"]);
    project.until_waiting(&["Bob"]).await;
    let ConflictProblem { problem, conflicts, .. } = conflict(cy.reserve(&["src/b"]).await);
    assert!(problem.detail.starts_with("Bob is ahead in the queue for `src/`"), "{problem}");
    assert_eq!((conflicts.len(), &conflicts[0].reservation_id), (1, &None));
    cy.reserve(&["elsewhere"]).await.unwrap();

    let dis = di.queue(&["src/b"]);
    project.until_waiting(&["Bob", "Di"]).await;
    let cys = cy.queue(&["src/b"]);
    project.until_waiting(&["Bob", "Di", "Cy"]).await;
    dis.abort();
    project.until_waiting(&["Bob", "Cy"]).await;
    ada.release(&held).await.unwrap();
    let held = bobs.await.unwrap().unwrap();
    project.until_waiting(&["Cy"]).await;
    bob.release(&held).await.unwrap();
    assert_eq!(cys.await.unwrap().unwrap().fence, held.fence + 1, "nothing went to Di, who hung up");
}

async fn a_holder_passes_who_waits_for_it_and_a_cycle_is_refused(project: Project) {
    let [ada, bob] = project.members(["Ada", "Bob"]);
    let (a, _) = (ada.reserve(&["a"]).await.unwrap(), bob.reserve(&["x"]).await.unwrap());
    let bobs = bob.queue(&["a", "b"]);
    project.until_waiting(&["Bob"]).await;
    let b = ada.reserve(&["b"]).await.unwrap();
    let cycle = conflict(ada.ask(patiently(&["x"])).await);
    assert_eq!(
        (cycle.problem.code.as_str(), &cycle.conflicts[0].holder.name[..]),
        ("reservation_deadlock", "Bob")
    );
    ada.release(&a).await.unwrap();
    assert_eq!(code(ada.reserve(&["a"]).await), "reservation_conflict", "not hand over hand");
    ada.release(&b).await.unwrap();
    bobs.await.unwrap().unwrap();
}

async fn time_ends_reservations_waits_and_streams(project: Project) {
    let [ada, bob] = project.members(["Ada", "Bob"]);
    let brief = ada.ask(CreateReservation::new(["a"]).ttl_seconds(1)).await.unwrap();
    let held = bob.ask(patiently(&["a"])).await.unwrap();
    assert!(held.created_at >= brief.expires_at);
    assert_eq!(code(ada.renew(&brief).await), "reservation_not_found");
    assert_eq!(code(ada.ask(CreateReservation::new(["a"]).wait_seconds(1)).await), "reservation_conflict");

    let expiring = project
        .bearer(&Claims { exp: in_seconds(2).as_second(), ..project.claims("Cy", Role::Member) }, &SIGNER);
    let waiting = expiring.queue(&["a"]);
    // On a slow host the token is over before the stream begins.
    let end = match expiring.client.follow(&project.id).await {
        Ok(stream) => end_of(stream).await,
        refusal => code(refusal),
    };
    assert_eq!([end, code(waiting.await.unwrap())], ["token_expired"; 2]);

    let mut stream = ada.follow().await;
    assert_eq!(next(&mut stream).await.unwrap().items, std::slice::from_ref(&held));
    let mut soon = RenewReservation::default();
    soon.ttl_seconds = Some(1);
    bob.client.renew(&project.id, &held.id, &soon).await.unwrap();
    while next(&mut stream).await.unwrap() != Reservations::default() {}
}

async fn a_retry_gets_the_first_calls_place_and_answer(project: Project) {
    let [ada, bob, cy] = project.members(["Ada", "Bob", "Cy"]);
    let held = granted(ada.keyed("k", &["a"])).await;
    assert_eq!(granted(ada.keyed("k", &["./a"])).await, held);
    refused(ada.keyed("k", &["b"]), 422, "idempotency_key_reused").await;

    let first = tokio::spawn(refused(bob.keyed("k", &["a"]), 409, "request_in_progress"));
    project.until_waiting(&["Bob"]).await;
    let _behind = cy.queue(&["a"]);
    project.until_waiting(&["Bob", "Cy"]).await;
    let retry = tokio::spawn(granted(bob.keyed("k", &["a"])));
    first.await.unwrap();
    ada.release(&held).await.unwrap();
    assert_eq!(retry.await.unwrap().fence, 2);
}

async fn no_bad_token_changes_a_holder(project: Project, other: Project) {
    let [ada, revoked] = project.members(["Ada", "Ada"]);
    let held = ada.reserve(&["a"]).await.unwrap();
    project.keep_up(&revoked.revocation()).await;
    let admin = project.claims("Ada", Role::Admin);
    let cases = [
        (Person { token: "nonsense".into(), ..ada.clone() }, 401, "unauthorized"),
        (project.bearer(&admin, &Signer::new(&[8; 32]).unwrap()), 401, "unauthorized"),
        (project.bearer(&Claims { aud: "another".into(), ..admin.clone() }, &SIGNER), 401, "unauthorized"),
        (project.bearer(&Claims { exp: 1, ..admin.clone() }, &SIGNER), 401, "token_expired"),
        (revoked, 401, "key_revoked"),
        (project.bearer(&other.claims("Ada", Role::Admin), &SIGNER), 404, "project_not_found"),
        (project.orchestrator(), 403, "forbidden"),
    ];
    for (bad, status, code) in cases {
        for request in [
            bad.call(Method::POST, "").json(&json!({"paths": ["b"]})),
            bad.call(Method::GET, ""),
            bad.call(Method::GET, "").header("accept", "text/event-stream"),
            bad.call(Method::GET, &format!("/{}", held.id)),
            bad.call(Method::POST, &format!("/{}/renew", held.id)),
            bad.call(Method::DELETE, &format!("/{}", held.id)),
        ] {
            refused(request, status, code).await;
        }
    }
    let list = format!("{}/v1/projects/{}/reservations", project.url, project.id);
    refused(ada.http.get(list), 401, "unauthorized").await;
    assert_eq!(code(other.person("Ada", Role::Admin).release(&held).await), "reservation_not_found");
    refused(project.bearer(&admin, &SIGNER).upkeep(&ada.revocation()), 403, "forbidden").await;
    let forged = Claims::new("upkeep".into(), in_seconds(60), Standing::Orchestrator);
    let forged = project.bearer(&forged, &Signer::new(&[8; 32]).unwrap());
    refused(forged.upkeep(&ada.revocation()), 401, "unauthorized").await;
    assert_eq!(project.state().await, Reservations { items: vec![held], waiting: vec![] });
}

async fn a_lease_is_renewed_revoked_and_moved(project: Project) {
    let [ada, later, bob] = project.members(["Ada", "Ada", "Bob"]);
    let brief = ada.ask(CreateReservation::new(["a"]).ttl_seconds(40)).await.unwrap();
    let (moved, bobs) = (ada.reserve(&["b"]).await.unwrap(), bob.reserve(&["c"]).await.unwrap());
    project.keep_up(&Upkeep { revoke: vec![], renew: vec![ada.as_lease()] }).await;
    let items = project.state().await.items;
    assert!(clock::between(brief.created_at, items[0].expires_at).as_secs() >= 60 && items[2] == bobs);

    let moved = later.renew(&moved).await.unwrap();
    let (stream, waiting) = (ada.follow().await, ada.queue(&["c"]));
    project.until_waiting(&["Ada"]).await;
    project.keep_up(&ada.revocation()).await;
    assert_eq!([end_of(stream).await, code(waiting.await.unwrap())], ["key_revoked"; 2]);
    assert_eq!(project.state().await, Reservations { items: vec![moved, bobs], waiting: vec![] });
}

async fn a_bad_call_names_its_cause(project: Project) {
    let [ada] = project.members(["Ada"]);
    for (body, status, code, cause) in [
        (json!({}), 400, "invalid_request", "paths"),
        (json!({"paths": []}), 400, "invalid_request", "paths"),
        (json!({"paths": ["a"], "holder": "Bob"}), 400, "invalid_request", "`holder`"),
        (json!({"paths": ["a"], "ttl_seconds": 0}), 400, "invalid_request", "ttl_seconds"),
        (json!({"paths": ["a"], "ttl_seconds": u64::MAX}), 400, "invalid_request", "ttl_seconds"),
        (json!({"paths": ["a"], "wait_seconds": 601}), 400, "invalid_request", "wait_seconds"),
        (json!({"paths": ["a", ""]}), 400, "invalid_path", "empty"),
        (json!({"paths": ["nul\0"]}), 400, "invalid_path", "`nul"),
        (json!({"paths": ["a", "../b"]}), 400, "outside_workspace", "`../b`"),
        (json!({"paths": ["\u{20ac}".repeat(2000)]}), 413, "too_large", "…` is over the limit of 4096"),
        (json!({"paths": vec!["a"; 101]}), 413, "too_large", "100"),
        (json!({"paths": ["a".repeat(5 << 20)]}), 413, "too_large", "4 MiB"),
        (json!(["a"]), 400, "malformed_json", "object"),
    ] {
        let detail = refused(ada.call(Method::POST, "").json(&body), status, code).await;
        assert!(detail.contains(cause) && detail.len() < 400, "{detail}");
    }
    for query in ["?limit=0", "?limit=501", "?cursor=x", "?colour=red", "/rsv_0?colour=red"] {
        refused(ada.call(Method::GET, query), 400, "invalid_request").await;
    }
    refused(ada.call(Method::POST, "?wait=true").json(&json!({"paths": ["a"]})), 400, "invalid_request")
        .await;
    refused(ada.keyed(&"k".repeat(256), &["a"]), 400, "invalid_request").await;
    refused(ada.call(Method::GET, "/nonsense"), 404, "reservation_not_found").await;
    refused(ada.call(Method::GET, "/a/b/c"), 404, "no_such_route").await;
    refused(ada.call(Method::PUT, ""), 405, "method_not_allowed").await;
    assert_eq!(project.state().await, Reservations::default());
}

async fn limits_say_what_they_are(project: Project) {
    let [ada, bob] = project.members(["Ada", "Bob"]);
    ada.reserve(&["a"]).await.unwrap();
    let waits: Vec<_> = (0..32).map(|_| bob.queue(&["a"])).collect();
    project.until_waiting(&["Bob"; 32]).await;
    assert_eq!(code(bob.ask(patiently(&["a"])).await), "too_many_waits");
    waits.iter().for_each(JoinHandle::abort);

    let mut streams = futures::future::join_all((0..32).map(|_| bob.follow())).await;
    assert_eq!(code(bob.client.follow(&project.id).await), "too_many_streams");
    streams.clear();
    wait::until("a closed stream to make room", async || bob.client.follow(&project.id).await.ok()).await;

    let long = |set: usize| CreateReservation::new((0..100).map(|n| format!("{set}/{n:04000}")));
    ada.ask(long(0)).await.unwrap();
    ada.ask(long(1)).await.unwrap();
    assert_eq!(code(ada.ask(long(2)).await), "too_many_reservations");
    bob.ask(long(2)).await.unwrap();
}

async fn a_restart_forgets_nothing(arbiter: &mut Arbiter) {
    let (project, emptied) = (Project::new(arbiter), Project::new(arbiter));
    let ([ada, bob, revoked], [cy]) = (project.members(["Ada", "Bob", "Eve"]), emptied.members(["Cy"]));
    let held = granted(ada.keyed("k", &["a"])).await;
    project.keep_up(&revoked.revocation()).await;
    cy.release(&cy.reserve(&["a"]).await.unwrap()).await.unwrap();
    arbiter.kill();
    arbiter.start_again().await;

    assert_eq!(project.state().await.items, std::slice::from_ref(&held));
    assert_eq!(granted(ada.keyed("k", &["a"])).await, held);
    assert_eq!(code(bob.reserve(&["a"]).await), "reservation_conflict");
    assert_eq!(code(revoked.reserve(&["b"]).await), "key_revoked");
    assert_eq!(cy.reserve(&["a"]).await.unwrap().fence, 2);

    let (stream, waiting) = (bob.follow().await, bob.queue(&["a"]));
    project.until_waiting(&["Bob"]).await;
    assert!(arbiter.stop().await.success());
    assert_eq!([end_of(stream).await, code(waiting.await.unwrap())], ["shutting_down"; 2]);
    arbiter.start_again().await;
    assert_eq!(project.state().await, Reservations { items: vec![held], waiting: vec![] });
}
