//! A paired computer as the site of agents' work: each request is held against its own configuration.

use std::{
    env, io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use berth_protocol::{
    AgentId,
    api::{AgentRuntime, Approver, Notice, Permission, RuleAction, Subject},
    rules,
    work::{Ending, Entry, Job, MAX_AGENTS, MAX_ATTACHMENTS, Order, Report},
};
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{
    config::{Config, Place, Whose},
    consent::Consent,
    crossing,
    log::Log,
    one_line,
    profile::Profile,
    quarters::Quarters,
};
use crate::agents::{
    Agents, Fresh, Request, Reserver, Secrets, Site, Terms, Turn, acp::presets, blocking, interrupted,
    unprepared,
};

/// The API's own limit. The owner is shown all of it.
const MAX_PROMPT_BYTES: usize = 100 << 10;
const MAX_NAME_BYTES: usize = 1024;
/// The variables whose values agents print all the time, and that give nothing away.
const HARMLESS: [&str; 4] = ["LANG", "LC_ALL", "TERM", "TZ"];

pub struct Desk {
    pub profile: Profile,
    pub config: Arc<Config>,
    pub log: Log,
    pub quarters: Quarters,
    pub consent: Consent,
    agents: Agents,
    is_closed: AtomicBool,
}

impl Desk {
    pub async fn open(profile: Profile, config: Config, log: Log) -> anyhow::Result<Self> {
        let config = Arc::new(config);
        Ok(Self {
            quarters: Quarters::new(profile.clone(), config.clone())?,
            consent: Consent::open(&profile)?,
            agents: Agents::recover(&profile.dir).await,
            is_closed: AtomicBool::new(false),
            profile,
            config,
            log,
        })
    }

    /// No request begins from now on.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    /// Who is to allow what needs the owner.
    pub fn owner(&self) -> Approver {
        if self.config.approvals == Place::Here { Approver::OwnerAtMachine } else { Approver::Owner }
    }

    /// Why the machine will not have this job, whoever approves it.
    fn objection(&self, job: &Job) -> Option<(&'static str, String)> {
        let refused = |what: &str| Some(("refused_by_machine", format!("A paired machine takes no {what}.")));
        let sender = job.sender.iter().map(|sender| &sender.name);
        let mut names = job.attachments.iter().chain([&job.name]).chain(sender);
        if !job.env.is_empty() {
            refused("variable or credential from the server")
        } else if job.command.is_some() {
            refused("program from the server")
        } else if job.attachments.iter().any(|label| label.contains(['/', '\\'])) {
            refused("attachment whose name is a path")
        } else if job.prompt.len() > MAX_PROMPT_BYTES || names.any(|name| name.len() > MAX_NAME_BYTES) {
            refused("prompt or name that is this long")
        } else if !self.agents.has(&job.agent) {
            refused("request for an agent that it was not told of")
        } else if !self.config.runtimes.contains(&job.runtime) {
            let detail = format!(
                "The runtime `{}` is off on this machine. Its owner can add it to `runtimes` in the file that \
                 `berthd status` names.",
                job.runtime
            );
            Some(("runtime_disabled", detail))
        } else {
            None
        }
    }

    async fn approves(&self, request: &Request, job: &Job) -> bool {
        // With approvals only here, the server's word on who asks is worth no more than its approval.
        let own =
            self.config.approvals == Place::Anywhere && job.sender.as_ref().is_some_and(|it| it.is_owner);
        if self.config.approve_requests == Whose::None
            || (self.config.approve_requests == Whose::Others && own)
        {
            return true;
        }
        let sender = job.sender.as_ref().map_or("Someone".into(), |sender| one_line(&sender.name));
        let title = format!("{sender} sends a request to {} ({})", one_line(&job.name), job.runtime);
        let attached = job.attachments.iter().map(|label| format!("\nAttached: {}", one_line(label)));
        let whole = format!("{title}\n{}{}", job.prompt, attached.collect::<String>());
        let asked =
            Permission { title, about: Subject::Request, needs: self.owner(), ..Permission::default() };
        self.consent.ask(request, job, asked, &whole).await
    }

    fn secrets(&self, job: &Job) -> impl FnOnce() -> Secrets + use<> {
        let (config, variables) = (self.config.clone(), self.quarters.variables());
        let logins = config.logins.get(&job.runtime).cloned().unwrap_or_default();
        move || {
            let own = env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
            let all = own.chain(variables).filter(|(name, _)| !HARMLESS.contains(&name.as_str()));
            Secrets::wary(
                &config.directory,
                all,
                logins.iter().flat_map(|file| super::quarters::tokens_in(file)).collect(),
            )
        }
    }
}

#[async_trait]
impl Site for Desk {
    fn agents(&self) -> &Agents {
        &self.agents
    }

    async fn admit(&self, request: &Request, job: &mut Job) -> Result<Terms, Ending> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(interrupted());
        }
        request.admit();
        if let Some((code, detail)) = self.objection(job) {
            tracing::warn!("refused {}: {detail}", job.request);
            return Err(Ending::failed(code, detail));
        }
        if !self.approves(request, job).await {
            return Err(Ending::failed(
                "request_denied",
                "The machine's owner or an admin denied the request.",
            ));
        }
        tracing::info!("{} begins, for {} ({})", job.request, job.name, job.runtime);
        job.env = self.quarters.variables();
        job.command = (job.runtime == AgentRuntime::Acp).then(|| self.config.acp_command.clone());
        job.ask_first |= !self.config.rules.is_empty();
        let domain = self.quarters.of(&job.agent, job.runtime).map_err(unprepared)?;
        let (secrets, config) = (self.secrets(job), self.config.clone());
        let (secrets, fresh) =
            blocking(move || Ok((secrets(), Fresh::after_now(&config.directory, config.artifacts.clone()))))
                .await?;
        let briefing = self.config.confine.then(|| {
            "You work on someone's own computer, and can reach only the working directory and your own home. To \
             run one command outside them, run `berthd ask -- COMMAND`; it waits until the owner has approved it."
                .to_owned()
        });
        Ok(Terms {
            domain,
            secrets,
            shows_output: self.config.command_output,
            fresh: Some(fresh),
            briefing,
            slot: None,
        })
    }

    async fn attend(&self, turn: &Turn, work: BoxFuture<'_, Ending>) -> Ending {
        let over = CancellationToken::new();
        let working = async {
            let _ends = over.clone().drop_guard();
            work.await
        };
        let (mut ending, ()) = tokio::join!(working, crossing::serve(self, turn, &over));
        // The usual remedies are terminals, credentials and images, which a paired machine lacks.
        if let Ending::Failed { fault, .. } = &mut ending {
            let preset = presets::of(turn.job().runtime);
            match fault.code.as_str() {
                "login_required" => {
                    fault.detail = format!(
                        "The agent has no login, or its key was refused. The machine's owner gives it one in berthd's \
                         configuration: its file in `logins`, or {} in `pass_env` or `env`.",
                        preset.map_or("its key", |preset| preset.credential)
                    );
                }
                "runtime_missing" => {
                    fault.detail = format!(
                        "The machine cannot start the agent's program. Its owner installs {} on berthd's PATH, and \
                         runs `berthd service install` again if it is a service.",
                        preset.map_or("it".into(), |preset| format!("`{}` from npm", preset.package))
                    );
                }
                _ => {}
            }
        }
        ending
    }

    async fn permit(&self, turn: &Turn, permission: Permission, command: Option<&str>) -> bool {
        let job = turn.job();
        let needs = match rules::judge(&self.config.rules, job.runtime == AgentRuntime::Shell, &permission) {
            // The project's own rules may still want to ask, or deny.
            RuleAction::Allow => Approver::Admin,
            RuleAction::Ask => self.owner(),
            _ => {
                let detail = format!("A rule on the machine denied `{}`.", permission.title);
                turn.record(Entry::Notice(Notice { code: "denied_by_machine".into(), detail }));
                return false;
            }
        };
        let details = command
            .into_iter()
            .chain(permission.paths.iter().map(String::as_str))
            .map(|line| format!("\n{line}"));
        let whole =
            format!("{} asks: {}{}", one_line(&job.name), permission.title, details.collect::<String>());
        let Entry::Permission(shown) = turn.fitted(Entry::Permission(Permission { needs, ..permission }))
        else {
            return false;
        };
        self.consent.ask(turn.request(), job, shown, &whole).await
    }

    fn reserver(&self) -> Option<&dyn Reserver> {
        None
    }

    fn home(&self, agent: &AgentId) -> PathBuf {
        self.quarters.home(agent.as_str())
    }

    async fn remove(&self, agent: &AgentId) -> io::Result<()> {
        self.quarters.remove(agent).await
    }

    fn receiving(&self, order: &Order) -> io::Result<()> {
        let excess = match order {
            Order::Roster { agents, requests } => agents.len().max(requests.len()) > MAX_AGENTS,
            Order::Start(job) => job.attachments.len() > MAX_ATTACHMENTS,
            _ => false,
        };
        if excess {
            tracing::warn!(
                "refused an order with more agents, requests or attachments than a project can have"
            );
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(())
    }

    fn sending(&self, report: &Report, artifact_bytes: Option<usize>) {
        self.log.sent(report, artifact_bytes);
    }
}
