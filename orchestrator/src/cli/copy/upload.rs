//! Copying into a machine.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use berth_client::{Error, FileContent, ReadFile, WriteFile};
use futures::{StreamExt, TryStreamExt, stream};

use super::{AT_ONCE, Copying, join, own_name, paced};

impl Copying<'_> {
    pub(super) async fn upload(&self, local: &str, remote: &str) -> anyhow::Result<()> {
        let found = fs::metadata(local).with_context(|| format!("cannot read {local}"))?;
        let remote = match own_name(local) {
            Some(name) if self.is_directory(remote).await? => join(remote, name),
            _ => remote.to_owned(),
        };
        if !found.is_dir() {
            return self.upload_file(Path::new(local), &remote).await;
        }
        let mut directories = vec![(PathBuf::from(local), remote)];
        while let Some((local, remote)) = directories.pop() {
            let made = paced(async || self.client.make_directory(&self.id, &remote).await).await;
            made.with_context(|| format!("cannot make {remote}"))?;
            self.tally.borrow_mut().directories += 1;
            let (mut files, unreadable) = (Vec::new(), || format!("cannot read {}", local.display()));
            for entry in fs::read_dir(&local).with_context(unreadable)? {
                let entry = entry.with_context(unreadable)?;
                match (entry.file_name().to_str(), entry.file_type().with_context(unreadable)?) {
                    (Some(name), kind) if kind.is_dir() => {
                        directories.push((entry.path(), join(&remote, name)))
                    }
                    (Some(name), kind) if kind.is_file() => files.push((entry.path(), join(&remote, name))),
                    _ => self.skip(entry.path().display().to_string()),
                }
            }
            let uploads = stream::iter(&files).map(|(local, remote)| self.upload_file(local, remote));
            uploads.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        }
        Ok(())
    }

    pub(super) async fn upload_input(&self, remote: &str) -> anyhow::Result<()> {
        if self.is_directory(remote).await? {
            bail!("standard input has no name to go by in a directory; name the file to write");
        }
        let how = WriteFile::default();
        let written = self.client.write_file_from(&self.id, remote, tokio::io::stdin(), None, &how).await;
        self.count_file(written.with_context(|| format!("cannot write {remote}"))?.entry.size);
        Ok(())
    }

    async fn upload_file(&self, local: &Path, remote: &str) -> anyhow::Result<()> {
        let unreadable = || format!("cannot read {}", local.display());
        let found = fs::metadata(local).with_context(unreadable)?;
        let mut how = WriteFile::default();
        how.executable = found.is_file().then(|| found.permissions().mode() & 0o100 != 0);
        // A pipe has no length, and a file in /proc claims to be empty.
        let length = Some(found.len()).filter(|&length| found.is_file() && length > 0);
        let attempt = async || match tokio::fs::File::open(local).await {
            Ok(file) => self.client.write_file_from(&self.id, remote, file, length, &how).await.map(Ok),
            Err(error) => Ok(Err(error)),
        };
        // What a pipe gave to an attempt that was refused cannot be had again.
        let written = if found.is_file() { paced(attempt).await } else { attempt().await };
        let written = written.with_context(|| format!("cannot write {remote}"))?.with_context(unreadable)?;
        self.count_file(written.entry.size);
        Ok(())
    }

    /// A path that ends in a slash is one, even if it is yet to be made.
    async fn is_directory(&self, remote: &str) -> anyhow::Result<bool> {
        if remote.ends_with('/') {
            return Ok(true);
        }
        let mut how = ReadFile::default();
        (how.if_none_match, how.limit) = (Some("*".into()), Some(1));
        match self.read(remote, &how).await {
            Ok(content) => Ok(matches!(content, FileContent::Directory(_))),
            Err(Error::Problem(problem))
                if matches!(&*problem.code, "file_not_found" | "file_not_permitted") =>
            {
                Ok(false)
            }
            Err(error) => Err(error).with_context(|| format!("cannot write {remote}")),
        }
    }
}
