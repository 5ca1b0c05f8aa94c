//! A real Vite dev server in a machine, seen through a preview in Chromium.

use std::{fs, path::Path, process::Stdio};

use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{PORT, listens, preview, with_app};
use crate::{
    berth::{embedded, workspace},
    callers::Who,
};

const NODE_SIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser");
const VITE_PORT: u16 = 5173;
/// Vite runs with no flag and no configuration.
const SITE: &str = r#"
echo '<p id="label"></p><button>0</button><script type="module" src="/main.js"></script>' > index.html
echo 'export default "as it began";' > label.js
cat > main.js <<'END'
import label from "./label.js";
const show = (text) => (document.getElementById("label").textContent = text);
let clicks = 0;
document.querySelector("button").onclick = (event) => (event.target.textContent = ++clicks);
show(label);
import.meta.hot.accept("./label.js", (module) => show(module.default));
END
node /tmp/node_modules/vite/bin/vite.js --version
node /tmp/node_modules/vite/bin/vite.js &>/tmp/vite.log </dev/null &
"#;

#[tokio::test]
async fn vite_reloads_hot_in_a_tab_and_in_another_sites_frame_which_no_neighbour_can_use() {
    let server = embedded(&[]).await;
    let project = with_app(&server).await;
    copy_vite(&workspace(&server, &project).with_file_name("tmp")).await;
    server.bash(&project, SITE).await;
    listens(&server, &project, VITE_PORT).await;

    let world = json!({
        "project": format!("{}/v1/projects/{}", server.url, project.id),
        "key": Who::operator(&server).person(project.id.as_str(), "mel", "member").await.key,
        "vite": preview(&server, &project, VITE_PORT).await,
        "app": preview(&server, &project, PORT).await,
    });
    let mut node = Command::new("node");
    node.arg("previews.js")
        .current_dir(NODE_SIDE)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let mut node = node.spawn().expect("this test needs Node.js, which `./dev test` installs");
    node.stdin.take().unwrap().write_all(world.to_string().as_bytes()).await.unwrap();
    let output = node.wait_with_output().await.unwrap();
    let vite_said = server.bash(&project, "cat /tmp/vite.log").await;
    assert!(output.status.success(), "{}\nVite said: {vite_said}", String::from_utf8_lossy(&output.stderr));
    assert!(vite_said.contains("hmr update") && !vite_said.contains("page reload"), "{vite_said}");
}

/// Vite and what it needs are the lock's packages that are not for development.
async fn copy_vite(to: &Path) {
    let from = Path::new(NODE_SIDE);
    assert!(
        from.join("node_modules/vite").exists(),
        "tests/browser has no packages; `./dev test` installs them"
    );
    let lock: Value = serde_json::from_slice(&fs::read(from.join("package-lock.json")).unwrap()).unwrap();
    let packages = lock["packages"].as_object().unwrap().iter();
    let needed =
        packages.filter(|(path, about)| !path.is_empty() && about["dev"] != true && from.join(path).exists());
    let mut copy = Command::new("cp");
    copy.args(["--recursive", "--parents", "--no-preserve=mode"]).args(needed.map(|(path, _)| path));
    assert!(copy.arg(to).current_dir(from).status().await.unwrap().success());
}
