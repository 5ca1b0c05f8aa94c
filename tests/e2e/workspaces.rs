//! What is saved of a workspace, judged from a clone and from the next machine.

mod credentials;
mod kinds;
mod owner_credentials;
mod property;
mod time_travel;

use berth_client::{CommitId, LeftOut, Project, PutCredential, Wait};
use berth_harness::{
    checkout::{Checkout, Files, LIST_FILES},
    process,
    scenarios::machine,
    server::Server,
    wait,
};

/// The value of the credential `TOKEN`.
const TOKEN: &str = "made-up-value-0123456789";

async fn files(server: &Server, project: &Project) -> Files {
    Files::read(&server.bash(project, LIST_FILES).await)
}

async fn checkpoint(server: &Server, project: &Project) -> CommitId {
    server.client.checkpoint(&project.id, Wait::No).await.unwrap().commit.unwrap()
}

async fn connect(server: &Server, project: &Project) {
    server.client.put_credential(&project.id, "TOKEN", &PutCredential::new(TOKEN)).await.unwrap();
}

/// Kills the machine's processes, and waits until it is back on the same disk.
async fn reboot(server: &Server, project: &Project) {
    process::kill_machine(machine(project));
    let request = berth_client::ExecRequest::new(["true"]);
    wait::until("the machine to be back", async || server.client.exec(&project.id, &request).await.ok())
        .await;
}

fn listed(left_out: &[LeftOut]) -> Vec<String> {
    left_out.iter().map(|entry| format!("{}: {}", entry.path, entry.reason.as_str())).collect()
}

/// Looks at every object of the local forge's repository, reachable or not, and at every ref.
#[track_caller]
fn assert_nowhere_on_the_forge(clone: &Checkout, value: &str) {
    let script = format!(
        r#"url=$(git remote get-url origin); cd "${{url#file://}}"; set -o pipefail
        {{ git for-each-ref; git cat-file --batch-all-objects --batch; }} | {{ grep -acF -e '{value}' || true; }}"#
    );
    assert_eq!(clone.bash(&script), "0\n");
}
