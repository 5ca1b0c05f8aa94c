//! Reading objects one by one from a single git.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    path::Path,
    process::{ChildStdin, ChildStdout},
};

use super::{
    failure::{Failure, Result},
    git::Running,
    import::BlobId,
    store::Store,
};

/// The largest commit, tree or symlink that is read.
const MAX_WHOLE_BYTES: u64 = 64 << 20;

pub struct Objects {
    _git: Running,
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Objects {
    pub fn of(store: &Store, borrowed: Option<&Path>) -> Result<Self> {
        let git = store.git("cat-file").args(["--batch=%(objectsize)"]).borrowing(borrowed);
        let (git, questions, answers) = git.converse()?;
        Ok(Self { _git: git, questions, answers: BufReader::with_capacity(64 << 10, answers) })
    }

    /// Gives `work` the object's content and size.
    pub fn stream<T>(
        &mut self,
        id: &BlobId,
        work: impl FnOnce(&mut dyn Read, u64) -> Result<T>,
    ) -> Result<T> {
        let ended = || Failure::Interrupted("git cat-file ended early".into());
        let (id, mut size) = (hex::encode(id), String::new());
        self.questions.write_all(format!("{id}\n").as_bytes()).map_err(|_| ended())?;
        if self.answers.read_line(&mut size)? == 0 {
            return Err(ended());
        }
        let size =
            size.trim().parse().map_err(|_| Failure::Damaged(format!("the object {id} is missing")))?;
        let mut content = self.answers.by_ref().take(size);
        let outcome = work(&mut content, size);
        io::copy(&mut content, &mut io::sink())?;
        self.answers.read_exact(&mut [0]).map_err(|_| ended())?;
        outcome
    }

    pub fn read(&mut self, id: &BlobId) -> Result<Vec<u8>> {
        self.stream(id, |content, size| {
            if size > MAX_WHOLE_BYTES {
                return Err(Failure::Damaged(format!(
                    "an object is over the limit of {MAX_WHOLE_BYTES} bytes"
                )));
            }
            let mut bytes = Vec::new();
            content.read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }
}
