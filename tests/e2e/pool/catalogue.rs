//! Choosing a size, and what happens when the operator takes it away.

use berth_client::{CreateProject, ProjectState, UpdateProject, Wait};
use berth_harness::{scenarios::machine, server::berth, user::SETTLED};

use super::{SIZE, code};
use crate::berth::{BERTH, embedded, reason};

const CATALOGUE: &str = "BERTH_CATALOGUE";

#[tokio::test]
async fn a_size_applies_to_the_next_machine_and_one_that_is_withdrawn_loses_nothing() {
    let sizes = r#"{"sizes": [{"name": "tiny", "cpu": "1", "memory": "1Gi", "disk": "32MiB"}]}"#;
    let mut server = embedded(&[(CATALOGUE, sizes), (SIZE, "1")]).await;
    let catalogue = server.client.catalogue().await.unwrap();
    let sizes: Vec<_> =
        catalogue.sizes.iter().map(|size| (&*size.name, size.disk_bytes, size.cpu.is_some())).collect();
    assert_eq!(sizes, [("default", 10 << 30, false), ("tiny", 32 << 20, false)]);
    assert_eq!((catalogue.images.len(), &*catalogue.images[0].image), (1, "host"));

    let mut request = CreateProject::new("sized");
    request.size = Some("huge".into());
    let refusal = server.client.create(&request, Wait::No).await.unwrap_err();
    assert!(
        refusal.problem().is_some_and(|problem| problem.status == 400 && problem.detail.contains("tiny"))
    );

    server.full_pool(1, &[]).await;
    let opened = server.cli().args(["open", "sized", "--size", "tiny"]).output().unwrap();
    assert!(opened.status.success(), "{opened:?}");
    let project = server.open("sized").await;
    assert_eq!((&*project.image, &*project.size), ("default", "tiny"));
    assert!(!server.is_warm(&project).await, "the pool has only the default size");
    server.try_bash(&project, "echo work > work.txt; head -c 64M /dev/zero > /tmp/big").await;
    let over = |now: &berth_client::Project| reason(now).contains("disk");
    server.until(&project, "the size's own quota to be exceeded", over).await;
    request.size = Some("default".into());
    assert_eq!(code(server.client.create(&request, Wait::No).await), (409, "project_differs".into()));

    server.stop().await;
    server.set(CATALOGUE, "");
    server.start_again().await;
    assert_eq!(machine(&server.open("sized").await), machine(&project), "its machine is kept");
    server.close(&project).await;
    let failed = server.client.open(&project.id, SETTLED).await.unwrap();
    assert_eq!((failed.state, reason(&failed)), (ProjectState::Failed, "not_in_catalogue"));

    let mut update = UpdateProject::default();
    update.size = Some("tiny".into());
    assert_eq!(code(server.client.update(&project.id, &update).await).0, 400);
    update.size = Some("default".into());
    server.client.update(&project.id, &update).await.unwrap();
    let project = server.open("sized").await;
    assert_eq!(server.bash(&project, "cat work.txt").await, "work\n");
    assert_eq!(project.machine.unwrap().size, "default");
}

#[test]
fn a_bad_catalogue_or_pool_size_is_refused_at_the_start() {
    let scratch = tempfile::TempDir::new().unwrap();
    for (name, value, expected) in [
        (CATALOGUE, r#"{"images": [{"name": "go", "image": "golang"}]}"#, "set BERTH_RUNTIME to kubernetes"),
        (CATALOGUE, "sizes: []", "write it like"),
        (CATALOGUE, r#"{"sizes": [{"name": "a", "disc": "1GiB"}]}"#, "unknown field `disc`"),
        (CATALOGUE, r#"{"sizes": [{"name": "a", "disk": "1MiB"}]}"#, "give 16MiB or more"),
        (CATALOGUE, r#"{"sizes": [{"name": "a", "memory": 512}]}"#, "like 512Mi"),
        (CATALOGUE, r#"{"sizes": [{"name": "a"}, {"name": "a"}]}"#, "twice"),
        (CATALOGUE, r#"{"sizes": [{"name": "default"}]}"#, "BERTH_MACHINE_"),
        (CATALOGUE, r#"{"sizes": [{"name": "Big one"}]}"#, "a-z"),
        (SIZE, "-1", "0 to 1000"),
    ] {
        let output = berth(BERTH, scratch.path()).env(name, value).arg("list").output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains(name) && said.contains(expected),
            "{value}: {said}"
        );
    }
}
