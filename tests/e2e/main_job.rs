//! Open, save, close, clone and reopen, on each forge and each database.

use std::collections::BTreeSet;

use berth_client::{CreateProject, ListProjects};
use berth_harness::{
    gitea::Gitea,
    github::{GitHub, Operation},
    postgres::Postgres,
    process,
    scenarios::machine,
    server::Server,
    user::SETTLED,
};
use futures::future::try_join_all;

use crate::berth::{embedded, on_forge, staged};

#[tokio::test]
async fn the_main_job_works_on_the_embedded_default() {
    staged(&mut embedded(&[]).await, Vec::new(), async |stage| stage.main_job().await).await;
}

#[tokio::test]
async fn the_main_job_works_on_a_real_source_tree() {
    staged(&mut embedded(&[]).await, Vec::new(), async |stage| stage.real_tree().await).await;
}

#[tokio::test]
async fn the_main_job_works_on_gitea_and_postgresql() {
    let (gitea, postgres) = tokio::join!(Gitea::start(), Postgres::start());
    let mut server = on_forge(&gitea.env(), &[("BERTH_DATABASE_URL", &postgres.url)]).await;
    let project = staged(&mut server, gitea.git_env(), async |stage| stage.main_job().await).await;
    let repository = gitea.repository(&project.repository.unwrap().full_name).await;
    assert_eq!((&repository["private"], &repository["default_branch"]), (&true.into(), &"main".into()));
}

#[tokio::test]
async fn the_main_job_works_as_a_github_app() {
    let github = GitHub::start();
    let mut server = on_forge(&github.app_env(), &[]).await;
    let project = staged(&mut server, github.git_env(), async |stage| stage.main_job().await).await;
    assert_eq!(github.repository(&project.repository.unwrap().full_name).default_branch(), "main");
}

#[tokio::test]
async fn twenty_simultaneous_creates_give_one_project_one_machine_and_one_repository() {
    let postgres = Postgres::start().await;
    for database in [&[][..], &[("BERTH_DATABASE_URL", postgres.url.as_str())]] {
        let github = GitHub::start();
        let server = on_forge(&github.env(), database).await;
        create_twenty_at_once(&server).await;
        assert_eq!((github.repositories().len(), github.count(Operation::CreateRepository)), (1, 1));
    }
}

async fn create_twenty_at_once(server: &Server) {
    let request = CreateProject::new("crowded");
    let projects = try_join_all((0..20).map(|_| server.client.create(&request, SETTLED))).await.unwrap();
    let seen: BTreeSet<_> = projects.iter().map(|project| (&project.id, machine(project))).collect();
    assert_eq!(seen.len(), 1);
    assert_eq!(server.client.list(&ListProjects::default()).await.unwrap().items.len(), 1);
    assert_eq!(process::machines_in(&server.data_dir), [machine(&projects[0]).clone()]);
    server.close(&projects[0]).await;
}
