//! What the images hold, and how little a user's own image needs.

use berth_harness::checkout::Checkout;
use serde_json::json;

use crate::{
    installation::Installation,
    namespace::{self, setting},
};

#[tokio::test]
async fn an_image_with_only_git_and_a_shell_does_the_main_job_with_the_daemon_added() {
    let (bare, server) = (setting("BERTH_TEST_BARE_IMAGE"), setting("BERTH_TEST_SERVER_IMAGE"));
    let mut berth = Installation::start(&[("BERTH_IMAGE", &bare), ("BERTH_DAEMON_IMAGE", &server)]).await;
    let project = berth.server.open("bare").await;
    assert_eq!(berth.server.bash(&project, "command -v berthd").await, "/opt/berth/bin/berthd\n");
    for lacking in ["getent passwd 1000", "test -e /etc/gitconfig", "touch /opt/berth/bin/berthd"] {
        assert_ne!(berth.server.try_bash(&project, lacking).await.exit_code, 0, "{lacking}");
    }
    berth.server.until(&project, "the repository", |now| now.repository.is_some()).await;
    let work = "git switch -qc topic; echo work > a; git add a; git commit -qm Work; git push -q origin topic
                git clone -q --branch topic berth::origin /tmp/copy; cat /tmp/copy/a";
    assert_eq!(berth.server.bash(&project, work).await, "work\n");
    let closed = berth.server.close(&project).await;
    assert_eq!(Checkout::of_receipt(&closed, &berth.gitea.git_env()).read("a").as_deref(), Some("work\n"));
    berth.stage(async |stage| stage.main_job().await).await;
}

#[tokio::test]
async fn the_machine_image_has_the_agents_and_takes_packages_without_root() {
    const NPM: &str = r#"cd "$(mktemp -d)"
        echo '{"name": "greet", "version": "1.0.0", "bin": {"greet": "greet.js"}}' > package.json
        printf '#!/usr/bin/env node\nconsole.log("from npm")\n' > greet.js
        npm install --global --offline --no-audit "./$(npm pack --offline --silent)" >&2
        cd /; bash -lc greet"#;
    const PIP: &str = r#"cd "$(mktemp -d)"; mkdir wave_back-1.dist-info
        echo 'def main(): print("from pip")' > wave_back.py
        (cd *-info; touch RECORD
         printf 'Metadata-Version: 2.1\nName: wave_back\nVersion: 1\n' > METADATA
         printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
         printf '[console_scripts]\nwave-back = wave_back:main\n' > entry_points.txt)
        zip -qr /tmp/wave_back-1-py3-none-any.whl .; cd /tmp
        pip install --no-index ./*.whl >&2; wave-back
        python -m venv venv; venv/bin/pip install --no-index ./*.whl >&2; venv/bin/wave-back"#;
    const C: &str =
        r#"cd /tmp; printf '#include <stdio.h>\nint main() { puts("from C"); }' > c.c; make -s c; ./c"#;
    let berth = Installation::start(&[("BERTH_MACHINE_MEMORY", "1Gi")]).await;
    let project = berth.server.open("tools").await;
    for (script, expected) in [(NPM, "from npm\n"), (PIP, "from pip\nfrom pip\n"), (C, "from C\n")] {
        assert_eq!(berth.server.bash(&project, script).await, expected);
    }

    let pinned: serde_json::Value =
        serde_json::from_str(include_str!("../../images/machine/package.json")).unwrap();
    let version = |package: &str| pinned["dependencies"][package].as_str().unwrap();
    for (program, expected) in [
        ("node", "v22."),
        ("claude", "(Claude Code)"),
        ("claude-agent-acp", version("@agentclientprotocol/claude-agent-acp")),
        ("codex", version("@openai/codex")),
        ("codex-acp", version("@agentclientprotocol/codex-acp")),
        ("gemini", version("@google/gemini-cli")),
    ] {
        let said = berth.server.bash(&project, &format!("{program} --version")).await;
        assert!(said.contains(expected), "{program}: {said}");
    }
}

#[tokio::test]
async fn the_server_image_is_not_root_and_reaps_orphans() {
    let namespace = namespace::Namespace::create().await;
    namespace.add(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "server"}, "spec": {
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "berth",
            "image": setting("BERTH_TEST_SERVER_IMAGE"),
            "env": [
                {"name": "BERTH_RUNTIME", "value": "kubernetes"},
                {"name": "BERTH_NAMESPACE", "value": namespace.name},
                {"name": "BERTH_IMAGE", "value": namespace::image()},
                {"name": "BERTH_GATEWAY_URL", "value": "ws://127.0.0.1:7421"},
                {"name": "BERTH_POOL_SIZE", "value": "0"},
            ],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    }}));
    namespace.kubectl(&["wait", "pod/server", "--for=condition=Ready", "--timeout=2m"]);
    let script = "orphan=$(sh -c 'sleep 0.2 >/dev/null & echo $!')
                  timeout 60 sh -c \"while test -e /proc/$orphan; do sleep 0.1; done\"
                  id -u; find /usr -perm /6000 -type f; test -s /etc/ssl/certs/ca-certificates.crt";
    assert_eq!(namespace.kubectl(&["exec", "server", "--", "sh", "-ec", script]), "65532\n");
}
