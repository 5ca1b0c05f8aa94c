//! The agents' commits with credentials masked. The same commits always give the same copies, and a
//! commit that neither holds a value nor follows one that does keeps its id.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use berth_protocol::{
    CommitId,
    history::{GitState, Head, Stash},
};
use tempfile::TempDir;

use super::{
    failure::{Failure, Result},
    git::commit_id,
    import::{self, BlobId, parse_id},
    mask::Secrets,
    objects::Objects,
    store::{Store, range},
};

/// Bounds the recursion.
const MAX_TREE_DEPTH: usize = 500;
const KINDS: [&str; 3] = ["blob", "tree", "commit"];

pub struct Rewritten {
    pub state: GitState,
    /// Has the copies, and leads on to the agents' objects.
    pub objects: PathBuf,
    _dir: TempDir,
}

/// Looks only at what `state` adds to `tip`. The rest has been saved already.
pub fn masked(
    store: &Store,
    objects: &Path,
    state: &GitState,
    tip: Option<&CommitId>,
    secrets: &Secrets,
) -> Result<Rewritten> {
    let list = |options: &[&str]| {
        let git = store.git("rev-list").args(["--stdin"]).args(options).borrowing(Some(objects));
        git.input(range(state.commits(), tip))?.text()
    };
    let (dir, scratch) = store.scratch_store()?;
    let mut rewrite = Rewrite {
        secrets,
        objects: Objects::of(store, Some(objects))?,
        new: HashMap::new(),
        drafts: dir.path(),
        drafted: Vec::new(),
    };
    if state.commits().next().is_some() {
        let all = list(&["--objects", "--no-object-names"])?;
        rewrite.new = all.lines().filter_map(parse_id).map(|id| (id, None)).collect();
        for commit in list(&["--topo-order", "--reverse"])?.lines().filter_map(parse_id) {
            rewrite.commit(commit)?;
        }
    }
    for kind in KINDS {
        let files = rewrite.drafted.iter().filter(|(drafted, _)| *drafted == kind);
        let files: String = files.map(|(_, file)| format!("{}\n", file.display())).collect();
        if !files.is_empty() {
            let options = ["-w", "--no-filters", "--stdin-paths", "-t", kind];
            scratch.git("hash-object").args(options).input(files)?.run()?;
        }
    }
    let state = rewrite.state(state)?;
    fs::create_dir_all(scratch.objects().join("info"))?;
    fs::write(scratch.objects().join("info/alternates"), [objects.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(Rewritten { state, objects: scratch.objects(), _dir: dir })
}

struct Rewrite<'a> {
    secrets: &'a Secrets,
    objects: Objects,
    /// The objects that have not been saved, each with what it becomes once that is known.
    new: HashMap<BlobId, Option<BlobId>>,
    drafts: &'a Path,
    /// The kind and content of each copy.
    drafted: Vec<(&'static str, PathBuf)>,
}

impl Rewrite<'_> {
    fn state(&self, state: &GitState) -> Result<GitState> {
        let commit = |commit: &CommitId| match parse_id(commit.as_str()) {
            Some(id) => commit_id(&hex::encode(self.outcome(id))),
            None => Ok(commit.clone()),
        };
        // Two names may differ in nothing but their secrets.
        let name = |name: &String, all: &BTreeMap<String, CommitId>| {
            let masked = self.secrets.masked_ref(name);
            let alike =
                all.keys().filter(|other| masked != *name && self.secrets.masked_ref(other) == masked);
            match alike.filter(|other| *other < name || **other == masked).count() {
                0 => masked,
                earlier => format!("{masked}-{}", earlier + 1),
            }
        };
        let refs = |all: &BTreeMap<String, CommitId>| -> Result<BTreeMap<_, _>> {
            let kept =
                |key: &String| if self.secrets.are_in(key.as_bytes()) { name(key, all) } else { key.clone() };
            all.iter().map(|(key, id)| Ok((kept(key), commit(id)?))).collect()
        };
        let stashes = state.stashes.iter().map(|stash| {
            Ok(Stash { commit: commit(&stash.commit)?, message: self.secrets.masked_text(&stash.message) })
        });
        Ok(GitState {
            head: match &state.head {
                Head::Branch(branch) => Head::Branch(name(branch, &state.branches)),
                Head::Detached(id) => Head::Detached(commit(id)?),
            },
            unfinished: state.unfinished,
            branches: refs(&state.branches)?,
            tags: refs(&state.tags)?,
            stashes: stashes.collect::<Result<_>>()?,
            loose: refs(&state.loose)?,
        })
    }

    /// Its parents must have had their turn.
    fn commit(&mut self, id: BlobId) -> Result<()> {
        let original = self.objects.read(&id)?;
        let (mut copy, mut rest) = (Vec::new(), &original[..]);
        while let Some(key) = ["tree ", "parent "].into_iter().find(|key| rest.starts_with(key.as_bytes())) {
            let (line, after) = rest.split_at_checked(key.len() + 41).ok_or_else(|| malformed(&id))?;
            let named = parse_id(line[key.len()..].trim_ascii_end()).ok_or_else(|| malformed(&id))?;
            let named = if key == "tree " { self.tree(named, 0)? } else { self.outcome(named) };
            copy.extend(format!("{key}{}\n", hex::encode(named)).bytes());
            rest = after;
        }
        let mut text = rest.to_vec();
        if self.secrets.mask(&mut text) || !original.starts_with(&copy) {
            copy.extend(unsigned(&text));
            let copy = self.draft("commit", &copy)?;
            self.new.insert(id, Some(copy));
        }
        Ok(())
    }

    fn tree(&mut self, id: BlobId, depth: usize) -> Result<BlobId> {
        if self.new.get(&id) != Some(&None) {
            return Ok(self.outcome(id));
        }
        if depth > MAX_TREE_DEPTH {
            return Err(Failure::Damaged(format!("a commit is over {MAX_TREE_DEPTH} directories deep")));
        }
        let original = self.objects.read(&id)?;
        let (mut copy, mut rest) = (Vec::new(), &original[..]);
        while !rest.is_empty() {
            let end = rest.iter().position(|&byte| byte == 0).ok_or_else(|| malformed(&id))?;
            let (mode_and_name, after) = rest.split_at(end + 1);
            let (&entry, after) = after.split_first_chunk().ok_or_else(|| malformed(&id))?;
            rest = after;
            // As in a checkpoint, an entry whose name holds a value is left out.
            if !self.secrets.are_in(mode_and_name) {
                copy.extend(mode_and_name);
                copy.extend(match mode_and_name {
                    [b'4', ..] | [b'0', b'4', ..] => self.tree(entry, depth + 1)?,
                    [b'1', b'6', ..] => entry,
                    _ => self.blob(entry)?,
                });
            }
        }
        let outcome = if copy == original { id } else { self.draft("tree", &copy)? };
        self.new.insert(id, Some(outcome));
        Ok(outcome)
    }

    fn blob(&mut self, id: BlobId) -> Result<BlobId> {
        if self.new.get(&id) != Some(&None) {
            return Ok(self.outcome(id));
        }
        let secrets = self.secrets;
        let found = self.objects.stream(&id, |content, _| {
            let mut masking = secrets.masking(content);
            io::copy(&mut masking, &mut io::sink())?;
            Ok(masking.found)
        })?;
        let mut outcome = id;
        if found {
            let path = self.next_draft("blob");
            let size = self.objects.stream(&id, |content: &mut dyn Read, _| {
                Ok(io::copy(&mut secrets.masking(content), &mut fs::File::create(&path)?)?)
            })?;
            outcome = import::hash_stream(fs::File::open(path)?, size)?.ok_or_else(|| malformed(&id))?;
        }
        self.new.insert(id, Some(outcome));
        Ok(outcome)
    }

    fn outcome(&self, id: BlobId) -> BlobId {
        self.new.get(&id).copied().flatten().unwrap_or(id)
    }

    fn draft(&mut self, kind: &'static str, content: &[u8]) -> Result<BlobId> {
        fs::write(self.next_draft(kind), content)?;
        Ok(import::hash_object(kind, content))
    }

    fn next_draft(&mut self, kind: &'static str) -> PathBuf {
        let path = self.drafts.join(self.drafted.len().to_string());
        self.drafted.push((kind, path.clone()));
        path
    }
}

/// A commit's headers and message, less the signatures that a copy would fail.
fn unsigned(text: &[u8]) -> Vec<u8> {
    let (mut in_headers, mut in_signature) = (true, false);
    let lines = text.split_inclusive(|&byte| byte == b'\n').filter(|line| {
        in_headers &= *line != b"\n";
        if !line.starts_with(b" ") {
            in_signature = line.starts_with(b"gpgsig") || line.starts_with(b"mergetag ");
        }
        !(in_headers && in_signature)
    });
    lines.flatten().copied().collect()
}

fn malformed(id: &BlobId) -> Failure {
    Failure::Damaged(format!("the object {} is malformed", hex::encode(id)))
}
