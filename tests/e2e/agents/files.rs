//! Attachments and artifacts.

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_client::PutCredential;

use super::*;

#[tokio::test]
async fn attachments_land_under_safe_names_and_go_with_their_request() {
    let site = Site::open().await;
    let agent = site.agent("a").await;
    let names = ["../../x", "/workspace/x", ".."];
    let attachments = names.map(|name| json!({"name": name, "base64": STANDARD.encode(name)}));
    let prompt = "cd $BERTH_ATTACHMENTS && pwd && grep '' *";
    let request = site
        .create("/requests", json!({"agent_id": agent, "prompt": prompt, "attachments": attachments}))
        .await;
    let output = site.output_of(&request).await;
    let (dir, listing) = output.split_once('\n').unwrap();
    assert!(dir.ends_with(&request), "{dir}");
    assert_eq!(listing, "2-x:/workspace/x\nattachment:..\nx:../../x\n");
    let left = format!(
        "ls -A {} /workspace/x 2>/dev/null; echo \"[$BERTH_ATTACHMENTS]\"",
        &dir[..dir.len() - request.len()]
    );
    assert_eq!(site.run(&agent, &left).await.lines().skip(1).collect::<Vec<_>>(), ["[]"]);
}

#[tokio::test]
async fn artifacts_are_the_files_that_a_request_made_and_names_and_no_secret() {
    let site = Site::open().await;
    let credential = PutCredential::new("made-up-value-0123456789");
    site.server.client.put_credential(&site.project.id, "DEPLOY", &credential).await.unwrap();
    site.bash("echo old | tee old.txt > changed.txt").await;
    let agent = site.agent("a").await;
    let prompt = r#"mkdir out; echo "is $DEPLOY" > out/report.txt; echo new >> changed.txt; touch unnamed
        echo outside > /tmp/outside; ln -s /tmp/outside link; ln -s /tmp tmp; mkfifo pipe; echo A=b > .env
        printf -- '-----BEGIN %s KEY-----\n' PRIVATE > deploy.pem; head -c 6000000 /dev/zero > large
        echo 'Wrote `/workspace/out/report.txt`, changed.txt.'
        echo old.txt out link tmp/outside ../tmp/outside /tmp/outside pipe .env deploy.pem large"#;
    let request = site.ask(&agent, prompt).await;
    site.output_of(&request).await;
    let mut kept = Vec::new();
    for artifact in site.list(&format!("/artifacts?request_id={request}")).await {
        let content = site.call(&format!("GET /artifacts/{}", text(&artifact["id"]))).await;
        kept.push(format!("{}: {}", text(&artifact["path"]), text(&content)));
    }
    kept.sort();
    assert_eq!(kept, ["changed.txt: old\nnew\n", "out/report.txt: is ************************\n"]);
    let notices = site.payloads(&request, "notice").await;
    let named: Vec<_> =
        notices.iter().map(|it| it["detail"].as_str().unwrap().split(": ").nth(1).unwrap()).collect();
    assert_eq!(named, [".env", "deploy.pem", "large"]);

    let many = site.ask(&agent, "for n in $(seq 12); do touch f$n; echo f$n; done").await;
    site.output_of(&many).await;
    assert_eq!(site.list(&format!("/artifacts?request_id={many}")).await.len(), 10);
    assert_eq!(site.payloads(&many, "notice").await[0]["code"], "artifact_left_out");
}
