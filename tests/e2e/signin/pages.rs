//! How the apps' files are served. These are small ones, so the tests hold in a build without the apps.

use std::fs;

use berth_harness::arbiter::Arbiter;
use berth_service::token::Signer;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    berth::embedded,
    callers::{Reply, Who, text},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; connect-src 'self'";

#[tokio::test]
async fn each_server_serves_its_app_confined_and_only_the_canvas_may_call_across() {
    let built = TempDir::new().unwrap();
    for app in ["dashboard", "canvas"] {
        fs::create_dir_all(built.path().join(app).join("assets")).unwrap();
        fs::write(built.path().join(app).join("index.html"), app).unwrap();
        fs::write(built.path().join(app).join("assets/index-1a.js"), "export {}").unwrap();
        fs::write(built.path().join(app).join("icon.svg"), "<svg/>").unwrap();
    }
    let server = embedded(&[("BERTH_TEST_WEB_DIR", built.path().to_str().unwrap())]).await;
    let (api, canvas) = (&server.url, server.arbiter_url.as_ref().unwrap());
    let (address, port) = (&api["http://".len()..], api.rsplit(':').next().unwrap());
    let wider = format!("{POLICY} {api} ws://{address}; frame-src http://*.localhost:{port}");
    for (app, url, policy, api_url) in
        [("dashboard", api, POLICY, None), ("canvas", canvas, &wider, Some(api))]
    {
        for (path, body, kind, caching) in [
            ("/", json!(app), "text/html", "no-store"),
            ("/icon.svg", json!("<svg/>"), "image/svg+xml", "no-store"),
            ("/config.json", json!({"api_url": api_url}), "application/json", "no-store"),
            (
                "/assets/index-1a.js",
                json!("export {}"),
                "text/javascript",
                "public, max-age=31536000, immutable",
            ),
        ] {
            let reply = get(url, path).await;
            assert!(reply.header("content-type").unwrap().starts_with(kind), "{path}");
            for (name, value) in [
                ("content-security-policy", policy),
                ("x-content-type-options", "nosniff"),
                ("referrer-policy", "no-referrer"),
                ("cross-origin-opener-policy", "same-origin"),
                ("cache-control", caching),
            ] {
                assert_eq!(reply.header(name), Some(value), "{app} {path}");
            }
            assert_eq!(reply.ok(), body);
        }
        for path in ["/assets/gone.js", "/projects", "/v1/nothing"] {
            let reply = get(url, path).await;
            assert_eq!(reply.refusal(), (404, "no_such_route"));
            assert!(reply.header("cache-control").is_none_or(|caching| caching == "no-store"));
        }
    }

    let anyone = Who::operator(&server).with_key("");
    assert_eq!(anyone.call("POST /").await.refusal(), (405, "method_not_allowed"));
    let preview = format!("pv-{}.localhost:{port}", "0".repeat(32));
    for operation in ["GET /", "GET /config.json", "GET /assets/index-1a.js"] {
        let reply = Reply::to(anyone.request(operation).header("host", &preview)).await;
        assert_eq!(reply.refusal(), (404, "preview_not_found"));
    }
    let (by_name, preview) = (canvas.replace("127.0.0.1", "localhost"), format!("http://{preview}"));
    for (origin, allowed) in [(canvas, true), (&by_name, true), (&preview, false)] {
        let preflight = anyone.request("OPTIONS /v1/tickets/redeem").header("origin", origin);
        let reply = Reply::to(preflight.header("access-control-request-method", "POST")).await;
        assert_eq!(reply.header("access-control-allow-origin"), allowed.then_some(origin.as_str()));
    }

    fs::remove_file(built.path().join("dashboard/index.html")).unwrap();
    let notice = text(&get(api, "/").await.ok());
    assert!(notice.contains("has no dashboard") && notice.contains("Node.js"), "{notice}");
}

#[tokio::test]
async fn an_arbiter_that_lacks_the_addresses_says_what_to_set() {
    let key = Signer::new(&[7; 32]).unwrap().public_key().to_string();
    let arbiter =
        Arbiter::start(env!("CARGO_BIN_EXE_berth-arbiter"), &[("BERTH_ARBITER_PUBLIC_KEY", &key)]).await;
    let reply = get(&arbiter.url, "/").await;
    assert_eq!(reply.header("content-security-policy"), Some(POLICY));
    let page = text(&reply.ok());
    assert!(page.contains("BERTH_PUBLIC_URL") && page.contains("BERTH_PREVIEW_URL"), "{page}");
    let style = page.split("href=\".").nth(1).and_then(|rest| rest.split('"').next()).unwrap();
    assert_eq!(get(&arbiter.url, style).await.header("content-type"), Some("text/css; charset=utf-8"));
}

async fn get(url: &str, path: &str) -> Reply {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    Reply::to(http.get(format!("{url}{path}"))).await
}
