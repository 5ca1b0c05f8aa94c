//! `berth open`, `list`, `status`, `close` and `move`, and the steps that `run` shares with them.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use berth_client::{
    Client, CloseProject, CreateProject, DesiredState, Error, Force, ListProjects, Page, Project,
    ProjectState, Source, UpdateProject, Wait,
};
use tokio::time::{Instant, sleep};

use super::{
    arguments::Opening,
    connection::{Connection, Fallback},
    report,
    terminal::{self, Output, Progress},
};
use crate::config::Sources;

/// How long a wait outlasts a server that is away, as it is during a restart.
const SERVER_PATIENCE: Duration = Duration::from_secs(30);

pub async fn open(
    sources: &Sources,
    opening: Opening,
    no_wait: bool,
    output: Output,
) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Refuse, async |client| {
        let mut project = begin_opening(client, opening).await?;
        if !no_wait {
            project = settle(client, project).await?;
        }
        output.show(&project, || report::project(&project))?;
        Ok(verdict(if no_wait { None } else { report::why_not_open(&project) }))
    })
    .await
}

pub async fn list(
    sources: &Sources,
    state: Option<ProjectState>,
    output: Output,
) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Host, async |client| {
        let mut all = Page { items: Vec::new(), next_cursor: None };
        let mut filter = ListProjects::default();
        filter.state = state;
        loop {
            let page = client.list(&filter).await?;
            all.items.extend(page.items);
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                break;
            }
        }
        output.show(&all, || report::table(&all.items))?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

pub async fn status(sources: &Sources, canvas: &str, output: Output) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Host, async |client| {
        let project = named(client, canvas).await?;
        output.show(&project, || report::project(&project))?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

pub async fn close(
    sources: &Sources,
    canvas: &str,
    force: Option<Force>,
    no_wait: bool,
    output: Output,
) -> anyhow::Result<ExitCode> {
    // A server of our own would stop before it had done anything about the close.
    let fallback = if no_wait { Fallback::Refuse } else { Fallback::Host };
    Connection::with(sources, fallback, async |client| {
        let mut how = CloseProject::default();
        how.force = force;
        let mut project = client.close(&named(client, canvas).await?.id, &how, Wait::No).await?;
        if !no_wait {
            project = settle(client, project).await.context(
                "the close is recorded; it goes on when the server is back, or with `berth close` again",
            )?;
            project = await_push(client, project).await?;
        }
        output.show(&project, || report::outcome(&project))?;
        Ok(verdict(if no_wait { None } else { report::why_not_closed(&project) }))
    })
    .await
}

pub async fn move_repository(sources: &Sources, canvas: &str, output: Output) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Host, async |client| {
        let id = named(client, canvas).await?.id;
        let project = Progress::during("moving to a new repository", client.move_repository(&id)).await?;
        output.show(&project, || report::project(&project))?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// The project of a canvas.
pub async fn named(client: &Client, canvas: &str) -> anyhow::Result<Project> {
    find(client, canvas).await?.with_context(|| {
        format!(
            "no project has the canvas id {canvas:?}; `berth list` shows them, and `berth open` makes one"
        )
    })
}

async fn find(client: &Client, canvas: &str) -> Result<Option<Project>, Error> {
    let mut filter = ListProjects::default();
    filter.canvas_id = Some(canvas.to_owned());
    Ok(client.list(&filter).await?.items.into_iter().find(|project| project.canvas_id == canvas))
}

/// Creates the project, or changes what was given and opens it again.
pub async fn begin_opening(client: &Client, opening: Opening) -> Result<Project, Error> {
    let Opening {
        canvas,
        name,
        image,
        size,
        env,
        setup,
        keep,
        repository,
        branch,
        idle_timeout_seconds,
        max_lifetime_seconds,
    } = opening;
    let env = (!env.is_empty()).then(|| env.into_iter().collect());
    let setup = setup.map(|script| vec!["sh".to_owned(), "-c".to_owned(), script]);
    let keep = (!keep.is_empty()).then_some(keep);
    let mut request = CreateProject::new(&canvas);
    request.repository = repository.map(Source::new);
    if let Some(source) = &mut request.repository {
        source.branch = branch;
    }
    let Some(project) = find(client, &canvas).await? else {
        (request.image, request.size) = (image, size);
        (request.name, request.env, request.setup, request.keep) = (name, env, setup, keep);
        (request.idle_timeout_seconds, request.max_lifetime_seconds) =
            (idle_timeout_seconds, max_lifetime_seconds);
        return client.create(&request, Wait::No).await;
    };
    let mut changes = UpdateProject::default();
    (changes.image, changes.size) = (image, size);
    (changes.name, changes.env, changes.setup, changes.keep) = (name, env, setup, keep);
    (changes.idle_timeout_seconds, changes.max_lifetime_seconds) =
        (idle_timeout_seconds, max_lifetime_seconds);
    if changes != UpdateProject::default() {
        client.update(&project.id, &changes).await?;
    }
    // Unlike an open, this is refused if the project began from another repository than the one given.
    client.create(&request, Wait::No).await
}

/// Follows an open or a close to its end, showing what it waits for. It only reads: asking again
/// with `wait` would undo what someone else has asked for meanwhile.
pub async fn settle(client: &Client, mut project: Project) -> Result<Project, Error> {
    let mut progress = Progress::new();
    let began = Instant::now();
    let mut heard = began;
    while is_moving(&project) {
        sleep((began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1))).await;
        match client.get(&project.id).await {
            Ok(present) => {
                (project, heard) = (present, Instant::now());
                if is_moving(&project) {
                    progress.say(report::headline(&project));
                }
            }
            Err(error) if is_passing(&error) && heard.elapsed() < SERVER_PATIENCE => progress.say(error),
            Err(error) => return Err(error),
        }
    }
    Ok(project)
}

/// Gives the push that follows a forced close a chance, since the server may end with this command.
async fn await_push(client: &Client, mut project: Project) -> Result<Project, Error> {
    let (mut progress, began) = (Progress::new(), Instant::now());
    let patience =
        |project: &Project| Duration::from_secs(if project.saved.error.is_some() { 2 } else { 60 });
    while report::owes_a_push(&project) && began.elapsed() < patience(&project) {
        progress.say("the machine is freed; pushing what it saved");
        sleep(Duration::from_millis(50)).await;
        project = client.get(&project.id).await?;
    }
    Ok(project)
}

fn is_moving(project: &Project) -> bool {
    matches!(
        (project.state, project.desired_state),
        (ProjectState::Starting | ProjectState::Closing, _) | (ProjectState::Closed, DesiredState::Running)
    )
}

fn is_passing(error: &Error) -> bool {
    error.problem().is_none_or(|problem| problem.status >= 500)
}

fn verdict(complaint: Option<String>) -> ExitCode {
    complaint.inspect(|complaint| terminal::note(complaint)).map_or(ExitCode::SUCCESS, |_| ExitCode::FAILURE)
}
