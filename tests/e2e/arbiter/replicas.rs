//! Two replicas on one PostgreSQL.

use berth_harness::{postgres::Postgres, server::Server};

use super::*;

#[tokio::test]
async fn replicas_share_one_queue_and_outlive_each_other() {
    let postgres = Postgres::start().await;
    let database = [(DATABASE, postgres.url.as_str())];
    let berth = [("BERTH_DATABASE_URL", postgres.url.as_str()), ("BERTH_ARBITER", "false")];
    // All three migrate the same empty database at once.
    let (mut one, other, server) =
        tokio::join!(start(&database), start(&database), Server::start(env!("CARGO_BIN_EXE_berth"), &berth));
    drop(server);
    let here = Project::new(&one);
    let there = here.through(&other);

    let ([ada, bob, cy], [ada_there, bob_there, di]) =
        (here.members(["Ada", "Bob", "Cy"]), there.members(["Ada", "Bob", "Di"]));
    let held = ada.reserve(&["a"]).await.unwrap();
    assert_eq!(code(di.reserve(&["a"]).await), "reservation_conflict");
    let dis = di.queue(&["a"]);
    here.until_waiting(&["Di"]).await;
    ada.release(&held).await.unwrap();
    di.release(&dis.await.unwrap().unwrap()).await.unwrap();

    let [eve] = there.members(["Eve"]);
    let stream = eve.follow().await;
    here.keep_up(&eve.revocation()).await;
    assert_eq!([code(eve.reserve(&["b"]).await), end_of(stream).await], ["key_revoked"; 2]);

    // Of two waiters on a replica that dies, the one that retries keeps its place and the other loses it.
    let held = ada.reserve(&["a"]).await.unwrap();
    let first = tokio::spawn(bob.keyed("k", &["a"]).send());
    there.until_waiting(&["Bob"]).await;
    let _lost = cy.queue(&["a"]);
    there.until_waiting(&["Bob", "Cy"]).await;
    let dis = di.queue(&["a"]);
    there.until_waiting(&["Bob", "Cy", "Di"]).await;
    let retry = bob_there.keyed("k", &["a"]);
    one.kill();
    let retry = tokio::spawn(granted(retry));
    first.await.unwrap().unwrap_err();
    ada_there.release(&held).await.unwrap();
    let bobs = retry.await.unwrap();
    assert_eq!(bobs.fence, held.fence + 1);
    bob_there.release(&bobs).await.unwrap();
    assert_eq!(dis.await.unwrap().unwrap().fence, held.fence + 2);

    let (stream, waiting) = (di.follow().await, bob_there.queue(&["a"]));
    there.until_waiting(&["Bob"]).await;
    drop(postgres);
    assert_eq!([end_of(stream).await, code(waiting.await.unwrap())], ["store_unavailable"; 2]);
    refused(di.http.get(format!("{}/readyz", other.url)), 503, "store_unavailable").await;
}
