//! The real Claude Code, Codex and Gemini CLI, confined on a paired computer.

use std::{env, fs, process::Command};

use berth_client::{AgentRuntime, CreateAgent, Subject};
use berth_harness::scripted::agent_tools;
use serde_json::json;

use super::computer::{Computer, Pair, without_cloud};
use crate::{berth::embedded, runtimes::Desk};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/harness/scripted/model.py");
const OFFLINE: &str = "BERTH_TEST_OFFLINE";

/// They call their makers if they can, so the test runs itself again with only a loopback. All that it
/// starts there ends with it.
#[tokio::test]
async fn the_installed_clis_edit_and_ask_to_cross() {
    if env::var_os(OFFLINE).is_none() {
        let name = std::thread::current().name().unwrap().to_owned();
        let mut again = Command::new("bwrap");
        again.args([
            "--dev-bind",
            "/",
            "/",
            "--unshare-net",
            "--unshare-pid",
            "--proc",
            "/proc",
            "--die-with-parent",
        ]);
        let ran = again
            .arg(env::current_exe().unwrap())
            .args(["--exact", &name])
            .env(OFFLINE, "1")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&ran.stdout);
        return assert!(said.contains(" 1 passed"), "{said}{}", String::from_utf8_lossy(&ran.stderr));
    }
    let server = embedded(&[]).await;
    let model = server.scratch().to_owned();
    let port = Command::new("python3").arg(MODEL).arg(&model).output().unwrap().stdout;
    let url = format!("http://127.0.0.1:{}", String::from_utf8(port).unwrap().trim());
    let variables = [
        ("ANTHROPIC_BASE_URL", url.clone()),
        ("OPENAI_BASE_URL", format!("{url}/v1")),
        ("GOOGLE_GEMINI_BASE_URL", url),
    ];
    let keys =
        ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name, "a-made-up-key".into()));
    let mut computer = Computer::new();
    computer.env = variables.into_iter().chain(keys).map(|(name, value)| (name.into(), value)).collect();
    let names = json!(computer.env.iter().map(|(name, _)| name).collect::<Vec<_>>()).to_string();
    computer.env.push(("PATH".into(), format!("{}/bin:/usr/bin:/bin", agent_tools())));
    let outside = computer.put("outside", "CANARY");
    let (url, project) = (server.url.clone(), server.open_with(&without_cloud("own")).await);
    let configure = |computer: &Computer| computer.set("pass_env", &names);
    let Pair { desk, computer, machine, .. } =
        Pair::of(Desk { server, project }, computer, &url, &[], AgentRuntime::Codex, configure).await;

    for runtime in [AgentRuntime::ClaudeCode, AgentRuntime::Codex, AgentRuntime::Gemini] {
        let mut agent = CreateAgent::new(runtime.to_string(), runtime);
        agent.machine_id = Some(machine.clone());
        let (poem, outside) = (format!("{runtime}.md"), outside.display());
        let script = [
            json!({"write": computer.work().join(&poem), "text": "A heron\n"}),
            json!({"run": format!("cat {outside} >{runtime}.direct; berthd ask -- cat {outside} >{runtime}.asked")}),
            json!({"say": format!("It is in {poem}.")}),
        ];
        fs::write(model.join("script"), script.map(|step| format!("{step}\n")).concat()).unwrap();
        let done = desk.ask(&desk.agent(&agent).await, "Write about a heron").await;
        assert!(done.said().contains(&poem), "{done:#?}");
        assert_eq!(done.payloads("artifact")[0]["path"], poem);
        assert_eq!(
            done.asked.iter().filter(|asked| asked.about == Subject::Crossing).count(),
            1,
            "{done:#?}"
        );
        let read = |end| fs::read_to_string(computer.work().join(format!("{runtime}.{end}"))).unwrap();
        assert_eq!((read("direct"), read("asked")), (String::new(), "CANARY".into()), "{runtime}");
    }
    assert!(fs::read_to_string(model.join("requests")).unwrap().contains("berthd ask -- COMMAND"));
    let found = desk.server.client.machine(&machine).await.unwrap().paired.unwrap().host.runtimes;
    assert_eq!(found.iter().filter(|it| it.version.is_some()).count(), 3, "{found:?}");
}
