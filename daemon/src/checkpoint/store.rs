//! The daemon's own git directory. It holds objects only: without refs or an index it has no lock
//! that a killed git could leave behind.

use std::{
    fmt::Write as _,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use berth_protocol::CommitId;

use super::{
    failure::Result,
    git::{Git, commit_id},
    import::BlobId,
};

/// Whatever the workspace holds, git's memory stays small and files are written as they are stored.
const CONFIG: &str = "\
[core]
\trepositoryFormatVersion = 0
\tbare = true
\tbigFileThreshold = 16m
\tcompression = 1
\tcommitGraph = false
\tmultiPackIndex = false
\tpackedGitLimit = 128m
\tpackedGitWindowSize = 16m
\tdeltaBaseCacheLimit = 32m
[fastimport]
\tunpackLimit = 0
[pack]
\tthreads = 1
\twindowMemory = 32m
\tdeltaCacheSize = 32m
\tuseBitmaps = false
\twriteReverseIndex = false
[repack]
\twriteBitmaps = false
";
const ATTRIBUTES: &str = "* -text -filter -ident -working-tree-encoding\n";
/// Each checkpoint adds a pack, and each pack slows every lookup.
const MAX_PACKS: usize = 40;
/// The store may grow to twice what it needs, plus this.
const SPARE_BYTES: u64 = 64 << 20;

pub struct Store {
    dir: PathBuf,
    /// The size of the packs when they last held nothing needless.
    lean_bytes: u64,
}

impl Store {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir, lean_bytes: 0 }
    }

    /// Makes the store anew, empty.
    pub fn create(&self) -> Result<()> {
        match fs::remove_dir_all(&self.dir) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        for dir in ["objects/pack", "refs", "info"] {
            fs::create_dir_all(self.dir.join(dir))?;
        }
        fs::write(self.dir.join("config"), CONFIG)?;
        fs::write(self.dir.join("info/attributes"), ATTRIBUTES)?;
        Ok(fs::write(self.dir.join("HEAD"), "ref: refs/heads/unused\n")?)
    }

    /// False once something has removed the store, or a part that git needs.
    pub fn exists(&self) -> bool {
        ["HEAD", "config", "refs"].iter().all(|name| self.dir.join(name).exists()) && !self.packs().is_empty()
    }

    pub fn git(&self, name: &'static str) -> Git {
        Git::new(&self.dir, name)
    }

    pub fn objects(&self) -> PathBuf {
        self.dir.join("objects")
    }

    /// A file that disappears when it is closed.
    pub fn scratch_file(&self) -> Result<File> {
        Ok(tempfile::tempfile_in(&self.dir)?)
    }

    /// A directory that disappears when it is dropped.
    pub fn scratch_directory(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::Builder::new().prefix("tmp_").tempdir_in(&self.dir)?)
    }

    /// A store for an experiment, which lasts as long as the directory that comes with it.
    pub fn scratch_store(&self) -> Result<(tempfile::TempDir, Self)> {
        let dir = self.scratch_directory()?;
        let store = Self::at(dir.path().join("git"));
        store.create()?;
        Ok((dir, store))
    }

    /// Packs what `commit` reaches and `base` does not.
    pub fn pack(&self, commit: &CommitId, base: Option<&CommitId>, borrowed: Option<&Path>) -> Result<File> {
        let pack = self.scratch_file()?;
        let git =
            self.git("pack-objects").args(["--revs", "--thin", "--delta-base-offset", "--stdout", "-q"]);
        git.borrowing(borrowed).input(range([commit], base))?.run_into(&pack)?;
        Ok(pack)
    }

    /// Copies what `commits` reach into the `objects` directory of another repository.
    pub fn copy_to<'a>(&self, objects: &Path, commits: impl IntoIterator<Item = &'a CommitId>) -> Result<()> {
        let git = self.git("pack-objects").args(["--revs", "--window=0", "--delta-base-offset", "-q"]);
        // Git drafts the pack in its own object directory, and cannot rename it onto another volume.
        let git = git.env("GIT_OBJECT_DIRECTORY", objects).borrowing(Some(&self.objects()));
        git.args([objects.join("pack/pack")]).input(range(commits, None))?.run().map(drop)
    }

    /// Adds a pack from the gateway, which has checked it. It may lack a commit's ancestors.
    pub fn add(&self, pack: File) -> Result<()> {
        self.git("index-pack").args(["--stdin", "--fix-thin"]).input_file(pack)?.run().map(drop)
    }

    /// Adds a pack if it passes the orchestrator's check.
    pub fn add_strictly(&self, pack: File) -> Result<()> {
        self.git("index-pack").args(["--stdin", "--fix-thin", "--strict"]).input_file(pack)?.run().map(drop)
    }

    pub fn has(&self, commit: &CommitId) -> Result<bool> {
        let answer = self.git("cat-file").args(["--batch-check"]).input(format!("{commit}\n"))?.text()?;
        Ok(answer.contains(" commit "))
    }

    /// For each of these blobs, whether it is here.
    pub fn has_blobs(&self, blobs: &[BlobId]) -> Result<Vec<bool>> {
        let questions: String = blobs.iter().map(|blob| hex::encode(blob) + "\n").collect();
        let answers = self.git("cat-file").args(["--batch-check=%(objecttype)"]).input(questions)?.text()?;
        Ok(answers.lines().map(|kind| kind == "blob").collect())
    }

    pub fn tree_of(&self, commit: &CommitId) -> Result<String> {
        Ok(self.git("rev-parse").args([format!("{commit}^{{tree}}")]).text()?.trim().to_owned())
    }

    /// The commits of a chain after `base`, newest first.
    pub fn since(&self, tip: &CommitId, base: Option<&CommitId>) -> Result<Vec<CommitId>> {
        let git = self.git("rev-list").args(["--first-parent", "--stdin"]);
        git.input(range([tip], base))?.text()?.lines().map(commit_id).collect()
    }

    /// Removes what a git that failed or was killed left behind. None may be running.
    pub fn sweep(&self) {
        let dirs = [self.dir.clone(), self.dir.join("objects"), self.dir.join("objects/pack")];
        for entry in dirs.iter().filter_map(|dir| fs::read_dir(dir).ok()).flatten().flatten() {
            let name = entry.file_name();
            let name = name.to_string_lossy();
            let temporary =
                ["tmp_", ".tmp-", "fast_import_crash_"].iter().any(|start| name.starts_with(start));
            if temporary || name.ends_with(".keep") {
                let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
    }

    /// Keeps the packs few and, once they have doubled, drops all that `tips` do not reach and all
    /// that came before `uploaded`, which the gateway has.
    pub fn tidy(&mut self, tips: [&CommitId; 2], uploaded: Option<&CommitId>) -> Result<()> {
        let packs = self.packs();
        let bytes = size(&packs);
        if self.lean_bytes == 0 {
            self.lean_bytes = bytes;
        }
        if bytes > 2 * self.lean_bytes + SPARE_BYTES {
            // Set first, so that a disk without room for the copy is not filled again at once.
            self.lean_bytes = bytes;
            let shallow = uploaded.map(|commit| format!("--shallow {commit}\n")).unwrap_or_default();
            let git = self.git("pack-objects").args(["--revs", "--window=0", "--delta-base-offset", "-q"]);
            let git = git.args([self.dir.join("objects/pack/pack")]).input(shallow + &range(tips, None))?;
            let kept = self.dir.join(format!("objects/pack/pack-{}.pack", git.text()?.trim()));
            self.lean_bytes = fs::metadata(&kept)?.len();
            for pack in packs.iter().filter(|pack| **pack != kept) {
                let _ = fs::remove_file(pack.with_extension("idx"));
                fs::remove_file(pack)?;
            }
        } else if packs.len() > MAX_PACKS {
            self.git("repack").args(["--geometric=2", "--window=0", "-d", "-n", "-q"]).run()?;
        }
        Ok(())
    }

    fn packs(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.dir.join("objects/pack")).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.extension() == Some("pack".as_ref())).collect()
    }
}

/// The input with which git walks what `commits` reach and `base` does not.
pub fn range<'a>(commits: impl IntoIterator<Item = &'a CommitId>, base: Option<&CommitId>) -> String {
    let mut lines = base.map(|base| format!("^{base}\n")).unwrap_or_default();
    for commit in commits {
        let _ = writeln!(lines, "{commit}");
    }
    lines
}

fn size(files: &[PathBuf]) -> u64 {
    files.iter().filter_map(|file| fs::metadata(file).ok()).map(|metadata| metadata.len()).sum()
}
