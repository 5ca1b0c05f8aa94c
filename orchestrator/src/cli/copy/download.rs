//! Copying out of a machine, whose names are not trusted to stay inside the destination.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use berth_client::{Download, FileContent, FileEntry, FileKind, ReadFile};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{AT_ONCE, Copying, MAX_DEPTH, join, own_name};

const LARGEST_PAGE: u32 = 500;

impl Copying<'_> {
    pub(super) async fn download(&self, remote: &str, local: &str) -> anyhow::Result<()> {
        let content = self.fetch(remote, None).await?;
        if local.ends_with('/') {
            fs::create_dir_all(local).with_context(|| format!("cannot make {local}"))?;
        }
        // The user's own path may be a symlink. Nothing below it is followed.
        let given = fs::canonicalize(local).unwrap_or_else(|_| local.into());
        let target = match own_name(remote).filter(|_| remote.trim_end_matches('/') != "/workspace") {
            Some(name) if given.is_dir() => given.join(name),
            _ => given.clone(),
        };
        match content {
            // Such as /dev/null, which must not be replaced.
            FileContent::File(download)
                if fs::metadata(&given).is_ok_and(|it| !it.is_file() && !it.is_dir()) =>
            {
                let sink = tokio::fs::File::options().write(true).open(&given).await;
                self.pour(download, sink.with_context(|| format!("cannot write {local}"))?).await
            }
            FileContent::File(download) => self.save(download, &target).await,
            _ => self.download_tree(remote, target).await,
        }
    }

    pub(super) async fn download_to_output(&self, remote: &str) -> anyhow::Result<()> {
        let FileContent::File(download) = self.fetch(remote, None).await? else {
            bail!("{remote:?} is a directory, and only a file can go to standard output");
        };
        let left = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
        match self.pour(download, tokio::io::stdout()).await {
            // A reader that has left, as `head` does, is no failure.
            Err(error) if error.downcast_ref().is_some_and(left) => Ok(()),
            poured => poured,
        }
    }

    async fn download_tree(&self, remote: &str, local: PathBuf) -> anyhow::Result<()> {
        let mut directories = vec![(remote.to_owned(), local, 0)];
        while let Some((remote, local, depth)) = directories.pop() {
            ensure!(depth <= MAX_DEPTH, "{remote} is more than {MAX_DEPTH} directories deep");
            make_directory(&local)?;
            self.tally.borrow_mut().directories += 1;
            let mut cursor = None;
            loop {
                let FileContent::Directory(page) = self.fetch(&remote, cursor).await? else {
                    bail!("{remote} stopped being a directory while it was copied; try again");
                };
                let mut files = Vec::new();
                for entry in &page.items {
                    let (remote, local) = (join(&remote, &entry.name), inside(&local, entry)?);
                    match entry.kind {
                        FileKind::Directory => directories.push((remote, local, depth + 1)),
                        FileKind::File => files.push((remote, local)),
                        _ => self.skip(remote),
                    }
                }
                let downloads = stream::iter(&files).map(|(remote, local)| self.download_file(remote, local));
                downloads.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
                cursor = page.next_cursor;
                if cursor.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn download_file(&self, remote: &str, local: &Path) -> anyhow::Result<()> {
        match self.fetch(remote, None).await? {
            FileContent::File(download) => self.save(download, local).await,
            _ => bail!("{remote} stopped being a file while it was copied; try again"),
        }
    }

    async fn fetch(&self, remote: &str, cursor: Option<String>) -> anyhow::Result<FileContent> {
        let mut how = ReadFile::default();
        (how.cursor, how.limit) = (cursor, Some(LARGEST_PAGE));
        self.read(remote, &how).await.with_context(|| format!("cannot read {remote:?}"))
    }

    /// Through a draft, so that a broken download leaves the old file, and a symlink is not written through.
    async fn save(&self, download: Download, local: &Path) -> anyhow::Result<()> {
        let saving = async {
            let old = fs::symlink_metadata(local).ok().filter(fs::Metadata::is_file);
            let readable = old.map_or(0o666, |old| old.permissions().mode() & 0o666);
            let mode = if download.executable { readable | (readable & 0o444) >> 2 } else { readable };
            let directory =
                local.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
            let mut draft = tempfile::Builder::new();
            let draft =
                draft.prefix(".berth-").permissions(Permissions::from_mode(mode)).tempfile_in(directory)?;
            let (file, draft) = draft.into_parts();
            self.pour(download, tokio::fs::File::from_std(file)).await?;
            anyhow::Ok(draft.persist(local).map_err(|failure| failure.error)?)
        };
        saving.await.with_context(|| format!("cannot write {}", local.display()))
    }

    async fn pour(&self, mut download: Download, mut sink: impl AsyncWrite + Unpin) -> anyhow::Result<()> {
        let mut bytes = 0;
        let broken = "the download broke off, or the file was changed meanwhile; try again";
        while let Some(chunk) = download.try_next().await.context(broken)? {
            sink.write_all(&chunk).await?;
            bytes += chunk.len() as u64;
        }
        sink.flush().await?;
        self.count_file(bytes);
        Ok(())
    }
}

fn inside(directory: &Path, entry: &FileEntry) -> anyhow::Result<PathBuf> {
    ensure!(entry.has_plain_name(), "the machine listed {:?}, which is not a file's name", entry.name);
    Ok(directory.join(&entry.name))
}

fn make_directory(path: &Path) -> anyhow::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => Ok(()),
        Ok(_) => {
            bail!("{} is a file or a symlink, and a directory is to go there; move it away", path.display())
        }
        Err(_) => fs::create_dir(path).with_context(|| format!("cannot make {}", path.display())),
    }
}
