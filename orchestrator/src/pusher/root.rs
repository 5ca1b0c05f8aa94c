//! The empty commit that a project starts from. It can be made again at any time, so a machine need
//! not wait for the forge, and the two still agree on where `main` began.

use anyhow::Context;
use berth_protocol::{
    CommitId,
    objects::{self, EMPTY_TREE, Kind},
};
use sha1::{Digest, Sha1};

use super::cache::{Cache, Commit};
use crate::project::Project;

pub struct Root {
    pub id: CommitId,
    pub text: String,
    /// With its tree.
    pub pack: Vec<u8>,
}

pub fn of(project: &Project) -> anyhow::Result<Root> {
    let (message, time) =
        (format!("Start the project\n\nBerth-Project: {}", project.id), project.created_at.as_second());
    let text = Commit { tree: EMPTY_TREE, parents: &[], time, message: &message }.text();
    let id = hex::encode(Sha1::digest(objects::with_header(Kind::Commit, text.as_bytes()))).parse()?;
    let mut pack =
        objects::pack(&[(Kind::Commit, text.as_bytes()), (Kind::Tree, &[])]).context("it is too long")?;
    pack.extend(Sha1::digest(&pack));
    Ok(Root { id, text, pack })
}

/// The commit, which the cache then has.
pub async fn stored(cache: &Cache, project: &Project) -> anyhow::Result<CommitId> {
    let root = of(project)?;
    cache.git(&["unpack-objects", "-q"]).text(&root.pack).await?;
    Ok(root.id)
}

#[cfg(test)]
mod tests {
    use berth_protocol::ProjectId;
    use jiff::Timestamp;

    use super::*;
    use crate::project::Spec;

    #[tokio::test]
    async fn it_is_the_commit_that_git_would_make() {
        let (id, time) = (ProjectId::from_bytes([7; 10]), 1_700_000_000);
        let created_at = Timestamp::from_second(time).unwrap();
        let project = Project::new(id.clone(), "owner".into(), "canvas".into(), Spec::default(), created_at);
        let (scratch, Root { id: root, pack, .. }) = (tempfile::tempdir().unwrap(), of(&project).unwrap());
        let cache = Cache::create(scratch.path()).await.unwrap();
        assert_eq!(cache.index(&pack[..], 0).await.unwrap(), Ok(()));
        assert!(cache.has_commits([&root]).await.unwrap());

        let tree = cache.git(&["mktree"]).text(&[]).await.unwrap();
        let message = format!("Start the project\n\nBerth-Project: {id}");
        assert_eq!(
            cache.commit(Commit { tree: &tree, parents: &[], time, message: &message }).await.unwrap(),
            root
        );
    }
}
