//! An agent's push: received into quarantine, checked, and only then made on the forge.

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt};

use berth_protocol::{
    CommitId,
    api::Fault,
    history::is_ref_name,
    origin::{GitReply, MAX_REF_BYTES, Push},
};
use tokio::fs::File;

use super::{
    HEAVY_RUNS, Visit, content, for_agents,
    mirror::{Mirror, kinds},
};
use crate::{
    forge::refusal,
    project::Project,
    pusher::{
        Failure,
        cache::Cache,
        remote::{self, Remote},
    },
};

/// The refs of a push: those that may still move, and the others with the reason.
#[derive(Default)]
struct Verdicts {
    open: BTreeMap<String, CommitId>,
    refused: BTreeMap<String, String>,
}

impl Verdicts {
    fn refuse(&mut self, name: &str, reason: impl Into<String>) {
        self.open.remove(name);
        self.refused.insert(name.to_owned(), reason.into());
    }

    fn refuse_the_rest(&mut self, reason: &str) {
        self.refused.extend(std::mem::take(&mut self.open).into_keys().map(|name| (name, reason.to_owned())));
    }

    /// Whether there is still something to push.
    fn go_on(&mut self, push: &Push) -> bool {
        if push.atomic && !self.refused.is_empty() {
            self.refuse_the_rest("Another ref of this atomic push was refused.");
        }
        !self.open.is_empty()
    }
}

impl Visit {
    /// A ref that the reply does not refuse is on the forge, unless this is a dry run.
    pub async fn push(&self, push: &Push, pack: File) -> Result<GitReply, Fault> {
        let project = self.project().await.map_err(|failure| self.fault(failure))?;
        let (mut verdicts, secrets) = (Verdicts::default(), project.spec.credentials.secrets());
        for (name, id) in &push.updates {
            match (check_name(&project, name, &secrets), id) {
                (_, None) => verdicts.refuse(name, "Berth does not let a machine delete a branch or a tag."),
                (Err(reason), _) => verdicts.refuse(name, reason),
                (Ok(()), Some(id)) => drop(verdicts.open.insert(name.clone(), id.clone())),
            }
        }
        if verdicts.go_on(push) {
            self.at_mirror(async |mirror| self.land(mirror, push, pack, &mut verdicts).await).await?;
        }
        Ok(GitReply::Pushed { refused: verdicts.refused })
    }

    async fn land(
        &self,
        mirror: &mut Mirror,
        push: &Push,
        pack: File,
        verdicts: &mut Verdicts,
    ) -> Result<(), Failure> {
        let remote = self.refresh(mirror).await?;
        remote::check_writable(&remote.repository)?;
        let on_forge = mirror.refs().await?;
        let quarantine = self.quarantine(mirror).await?;

        let turn = HEAVY_RUNS.acquire().await.map_err(anyhow::Error::from)?;
        if let Err(damage) = quarantine.index(pack, push.bytes).await? {
            verdicts.refuse_the_rest(&format!("Git refused the pack: {damage}"));
            return Ok(());
        }
        for (name, id) in verdicts.open.clone() {
            if let Err(reason) = check_move(&quarantine, &name, on_forge.get(&name), &id).await? {
                verdicts.refuse(&name, reason);
            }
        }
        if !verdicts.go_on(push) {
            return Ok(());
        }
        let secrets = self.project().await?.spec.credentials.secrets();
        let (tips, known) = (verdicts.open.values(), on_forge.values());
        if let Err(reason) = content::check(&quarantine, tips, known, push.bytes, secrets).await? {
            verdicts.refuse_the_rest(&reason);
            return Ok(());
        }
        drop(turn);

        if !push.dry_run {
            self.origin.pushes.take().await;
            // The machine may have been replaced meanwhile.
            self.project().await?;
            send(&remote, &quarantine, push.atomic, verdicts).await?;
            for (name, commit) in &verdicts.open {
                tracing::info!(project = %self.project, name, %commit, "an agent pushed");
            }
        }
        Ok(())
    }

    /// A repository that can read the mirror's objects, and takes its own with it when it is dropped.
    async fn quarantine(&self, mirror: &Mirror) -> anyhow::Result<Cache> {
        let cache = Cache::create(&self.pusher.caches).await?;
        let objects = std::path::absolute(mirror.cache.path().join("objects"))?;
        tokio::fs::write(cache.path().join("objects/info/alternates"), objects.as_os_str().as_bytes())
            .await?;
        Ok(cache)
    }
}

fn check_name(project: &Project, full_name: &str, secrets: &[String]) -> Result<(), String> {
    let (name, allowed) = match (full_name.strip_prefix("refs/heads/"), full_name.strip_prefix("refs/tags/"))
    {
        (Some(branch), _) => (branch, project.may_move(branch)),
        // Git prefers a tag to a branch of the same name.
        (_, Some(tag)) => (tag, project.may_move(tag) && tag != project.work_branch()),
        _ => return Err("Only branches and tags can be pushed from a machine.".into()),
    };
    // Git could take `refs/heads/refs/heads/x` for the branch `x`, also in Berth's own pushes.
    let misleading = name == "HEAD" || name.starts_with('-') || name.split('/').next() == Some("refs");
    if full_name.len() > MAX_REF_BYTES {
        Err(format!("A ref's full name may have {MAX_REF_BYTES} bytes. Use a shorter one."))
    } else if misleading || !is_ref_name(name) {
        Err("Git would refuse this name, or take it for something else. Use another.".into())
    } else if !allowed {
        Err("Berth keeps this name for itself. Use another, outside berth/.".into())
    } else if secrets.iter().any(|secret| full_name.contains(secret)) {
        Err("The name holds a connected credential. Use another.".into())
    } else {
        Ok(())
    }
}

async fn check_move(
    cache: &Cache,
    name: &str,
    from: Option<&CommitId>,
    to: &CommitId,
) -> anyhow::Result<Result<(), &'static str>> {
    let kind = kinds(cache, std::slice::from_ref(to)).await?.pop().flatten();
    Ok(match (name.starts_with("refs/tags/"), kind.as_deref(), from) {
        (_, None, _) => Err("The push lacks the object that it names. Fetch, and push again."),
        (true, _, Some(from)) if from != to => {
            Err("Berth does not let a machine move a tag. Use a new name.")
        }
        (true, ..) => Ok(()),
        (false, Some("commit"), Some(from)) if !cache.reaches(to, from).await? => Err(
            "Berth does not let a machine rewind or rewrite a branch. Pull first, or push to a new branch.",
        ),
        (false, Some("commit"), _) => Ok(()),
        (false, ..) => Err("A branch must point to a commit."),
    })
}

/// Never forced, so git checks each ref once more against what the forge has at that moment.
async fn send(remote: &Remote, cache: &Cache, atomic: bool, verdicts: &mut Verdicts) -> anyhow::Result<()> {
    let updates: Vec<_> =
        verdicts.open.iter().map(|(name, id)| (name.clone(), format!("{id}:{name}"))).collect();
    let atomic = if atomic { "--atomic" } else { "--no-atomic" };
    let mut arguments = vec!["push", "--porcelain", atomic, "--", &remote.repository.clone_url];
    arguments.extend(updates.iter().map(|(_, update)| update.as_str()));
    let outcome = remote.git(cache, &arguments).run(&[][..]).await?;
    if outcome.status.success() {
        return Ok(());
    }
    let report = String::from_utf8_lossy(&outcome.stdout);
    for (name, update) in &updates {
        let line = report.lines().find(|line| line.split('\t').nth(1) == Some(update)).unwrap_or_default();
        if !line.starts_with([' ', '*', '=']) {
            verdicts
                .refuse(name, for_agents(&refusal::classify(&format!("{}\n{line}", outcome.stderr)).detail));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use berth_protocol::ProjectId;

    use super::*;
    use crate::{clock, project::Spec};

    #[test]
    fn only_ordinary_branches_and_tags_may_be_named() {
        let project = Project::new(
            ProjectId::from_bytes([1; 10]),
            "o".into(),
            "c".into(),
            Spec::default(),
            clock::now(),
        );
        let allowed = |name: &str| check_name(&project, name, &["0123456789abcdef".into()]).is_ok();
        for name in ["refs/heads/main", "refs/heads/berthing/設計", "refs/tags/v1.0"] {
            assert!(allowed(name), "{name}");
        }
        for name in [
            "main",
            "refs/notes/commits",
            "refs/heads/",
            "refs/heads/HEAD",
            "refs/heads/-f",
            "refs/heads/a:refs/heads/b",
            "refs/heads/*",
            "refs/heads/berth",
            "refs/heads/berth/autosave",
            "refs/heads/refs/heads/berth/autosave",
            "refs/tags/berth/history",
            "refs/tags/main",
            "refs/tags/key-0123456789abcdef",
            &format!("refs/heads/{}", "a".repeat(MAX_REF_BYTES)),
        ] {
            assert!(!allowed(name), "{name}");
        }
    }
}
