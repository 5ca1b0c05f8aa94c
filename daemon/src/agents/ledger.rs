//! The id of every request that the machine has started, so that none starts twice.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use berth_protocol::RequestId;

const FILE: &str = "started";

pub struct Ledger {
    dir: PathBuf,
    started: HashSet<RequestId>,
}

impl Ledger {
    pub fn load(dir: PathBuf) -> Self {
        let text = fs::read(dir.join(FILE)).unwrap_or_default();
        Self {
            dir,
            started: String::from_utf8_lossy(&text).lines().filter_map(|id| id.parse().ok()).collect(),
        }
    }

    pub fn has(&self, id: &RequestId) -> bool {
        self.started.contains(id)
    }

    /// Gives the blocking step that makes it survive a power cut. Nothing may start unless that succeeds.
    pub fn add(&mut self, id: &RequestId) -> impl FnOnce() -> io::Result<()> + Send + use<> {
        self.started.insert(id.clone());
        // The newline is in front, so that a write which was cut short spoils no later one.
        let (dir, line) = (self.dir.clone(), format!("\n{id}"));
        move || {
            fs::create_dir_all(&dir)?;
            let mut file = File::options().create(true).append(true).open(dir.join(FILE))?;
            let first = file.metadata()?.len() == 0;
            file.write_all(line.as_bytes())?;
            file.sync_data()?;
            if first {
                dir.ancestors().take(2).try_for_each(|dir| File::open(dir)?.sync_all())?;
            }
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_remembered_after_a_write_that_was_cut_short() {
        let (dir, id) = (tempfile::tempdir().unwrap(), RequestId::from_bytes([1; 10]));
        fs::write(dir.path().join(FILE), "\nreq_0202").unwrap();
        Ledger::load(dir.path().into()).add(&id)().unwrap();
        assert_eq!(Ledger::load(dir.path().into()).started, [id].into());
    }
}
