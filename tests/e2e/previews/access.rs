//! Who gets into a preview, and when that ends.

use berth_client::{CreatePreview, Preview};
use berth_harness::server::Server;
use serde_json::json;
use tokio::process::Command;

use super::{Open, PORT, enter, host, preview, request, ticket, with_app};
use crate::{
    berth::embedded,
    callers::{Reply, Who},
};

/// The status, and Berth's code if the answer is not the app's.
async fn outcome(
    server: &Server,
    preview: &Preview,
    operation: &str,
    headers: &[(&str, &str)],
) -> (u16, String) {
    let request = request(server, preview, operation);
    let reply =
        Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await;
    (reply.status, reply.header("berth-error").unwrap_or("").to_owned())
}

#[tokio::test]
async fn a_private_preview_admits_members_and_its_own_pages_only() {
    let server = embedded(&[("BERTH_CORS_ORIGINS", "*")]).await;
    let (project, operator) = (with_app(&server).await, Who::operator(&server));
    let (mine, other) = (preview(&server, &project, PORT).await, preview(&server, &project, PORT).await);
    let (cookie, others_cookie) = (enter(&server, &mine).await, enter(&server, &other).await);
    let member = operator.person(project.id.as_str(), "mel", "member").await.key;
    let viewer = operator.person(project.id.as_str(), "vic", "viewer").await.key;
    let stranger = operator.owner("stranger").await.key;
    let ticket_as_cookie = ticket(&mine).replace("berth_ticket", "berth-preview");
    let (bearer, others_link) = (format!("Bearer {member}"), format!("GET /?{}", ticket(&other)));
    let (cookie, navigate) = (("cookie", cookie.as_str()), ("sec-fetch-mode", "navigate"));
    let site = |site| ("sec-fetch-site", site);
    let (private, foreign) = ((401, "preview_private"), (403, "cross_origin"));
    for (operation, headers, (status, code)) in [
        ("GET /", vec![], private),
        ("GET /", vec![("cookie", others_cookie.as_str())], private),
        ("GET /", vec![("cookie", ticket_as_cookie.as_str())], private),
        ("GET /", vec![("authorization", "Bearer the-apps-own")], private),
        (others_link.as_str(), vec![], private),
        ("GET /", vec![("berth-key", "wrong")], (401, "unauthorized")),
        ("GET /", vec![("berth-key", viewer.as_str())], (403, "forbidden")),
        ("GET /", vec![("berth-key", stranger.as_str())], (404, "project_not_found")),
        ("GET /", vec![("berth-key", member.as_str())], (200, "")),
        ("GET /", vec![("authorization", bearer.as_str())], (200, "")),
        ("GET /", vec![cookie], (200, "")),
        ("POST /", vec![cookie, site("same-origin"), ("origin", "null")], (200, "")),
        ("GET /", vec![cookie, site("none"), navigate], (200, "")),
        ("GET /", vec![cookie, site("same-site")], foreign),
        ("GET /", vec![cookie, ("origin", other.origin.as_str())], foreign),
        ("POST /", vec![cookie, site("cross-site"), navigate, ("sec-fetch-dest", "document")], foreign),
        ("GET /", vec![cookie, site("same-site"), navigate, ("sec-fetch-dest", "iframe")], foreign),
        // Neither the API nor its CORS answers here.
        ("GET /healthz", vec![], private),
        ("GET /v1/projects", vec![("authorization", bearer.as_str())], (404, "")),
        (
            "OPTIONS /",
            vec![("origin", "http://a.example"), ("access-control-request-method", "PUT")],
            private,
        ),
    ] {
        assert_eq!(
            outcome(&server, &mine, operation, &headers).await,
            (status, code.into()),
            "{operation} {headers:?}"
        );
    }
    for host in [host(&mine).replace("localhost", "example.net"), format!("pv-{}.localhost", "0".repeat(32))]
    {
        let reply = Reply::to(operator.request("GET /v1/projects").header("host", host)).await;
        assert_eq!(reply.refusal(), (404, "preview_not_found"));
    }

    let mut open = CreatePreview::new(PORT);
    open.public = Some(true);
    let open = server.client.create_preview(&project.id, &open).await.unwrap();
    assert_eq!(open.url, format!("{}/", open.origin));
    assert_eq!(outcome(&server, &open, "POST /", &[site("cross-site")]).await, (200, String::new()));

    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--cookie", ""]);
    curl.args(["--resolve", &format!("{}:127.0.0.1", host(&mine)), &mine.url, &mine.origin]);
    let output = curl.output().await.expect("this test needs curl");
    assert_eq!(String::from_utf8_lossy(&output.stdout), "<h1>The app</h1>".repeat(2), "{output:?}");
}

#[tokio::test]
async fn expiry_deletion_and_revocation_end_open_connections() {
    let server = embedded(&[]).await;
    let (project, operator) = (with_app(&server).await, Who::operator(&server));
    let (id, server) = (&project.id, &server);
    let revoke =
        async |who: &Who| operator.call(&format!("DELETE /v1/projects/{id}/tokens/{}", who.id)).await.ok();
    let ends = async |preview: Preview,
                      end: futures::future::LocalBoxFuture<'_, ()>,
                      (status, code): (u16, &str)| {
        let cookie = enter(server, &preview).await;
        let open = Open::to(server, &preview, &cookie).await;
        end.await;
        open.until_cut().await;
        assert_eq!(outcome(server, &preview, "GET /", &[("cookie", &cookie)]).await, (status, code.into()));
        assert_ne!(outcome(server, &preview, &format!("GET /?{}", ticket(&preview)), &[]).await.0, 200);
    };

    let (maker, guest) = (
        operator.person(id.as_str(), "a", "member").await,
        operator.person(id.as_str(), "b", "member").await,
    );
    let made = maker.client().create_preview(id, &CreatePreview::new(PORT)).await.unwrap();
    let (shared, deleted) = (preview(server, &project, PORT).await, preview(server, &project, PORT).await);
    let guests = guest.client().preview_link(id, &shared.id).await.unwrap();
    let mut lasting = Open::to(server, &shared, &enter(server, &shared).await).await;
    let brief = json!({"subject": "c", "name": "C", "role": "member", "ttl_seconds": 15});
    let brief = operator.mint(&format!("/v1/projects/{id}/tokens"), brief).await.client();
    let (expiring, briefs) = (
        brief.create_preview(id, &CreatePreview::new(PORT)).await.unwrap(),
        brief.preview_link(id, &shared.id).await.unwrap(),
    );
    let mut fleeting = CreatePreview::new(PORT);
    (fleeting.public, fleeting.ttl_seconds) = (Some(true), Some(1));
    let fleeting = server.client.create_preview(id, &fleeting).await.unwrap();
    let deleting = async { server.client.delete_preview(id, &deleted.id).await.unwrap() };
    tokio::join!(
        ends(expiring.clone(), Box::pin(async {}), (410, "preview_expired")),
        ends(briefs.clone(), Box::pin(async {}), (401, "access_ended")),
        ends(deleted.clone(), Box::pin(deleting), (404, "preview_not_found")),
        ends(made, Box::pin(async { drop(revoke(&maker).await) }), (404, "preview_not_found")),
        ends(guests, Box::pin(async { drop(revoke(&guest).await) }), (401, "access_ended")),
    );
    lasting.echoes().await;
    assert_eq!(outcome(server, &fleeting, "GET /", &[]).await, (410, "preview_expired".into()));
    assert_eq!(
        outcome(server, &shared, &format!("GET /?{}", ticket(&briefs)), &[]).await,
        (401, "ticket_expired".into())
    );
    let left = server.client.previews(id, None).await.unwrap().items;
    assert_eq!(left.iter().map(|preview| &preview.id).collect::<Vec<_>>(), [&shared.id]);
    assert!(server.client.preview_link(id, &expiring.id).await.is_err());
}
