//! What a soak did, and what it found.

use std::{collections::BTreeMap, fmt, time::Duration};

#[derive(Debug, Default)]
pub struct Report {
    pub seed: u64,
    pub took: Duration,
    pub projects: usize,
    pub lifecycles: usize,
    /// How many that Berth acknowledged were found on the forge, themselves or as superseded.
    pub checkpoints: usize,
    pub superseded: usize,
    pub faults: BTreeMap<String, usize>,
    /// Work that is not where Berth said it was.
    pub lost: Vec<String>,
    /// Machines and repositories that should not be there.
    pub leaked: Vec<String>,
    /// Projects that never got where they were asked to go.
    pub stuck: Vec<String>,
}

impl Report {
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.lifecycles > 0 && self.checkpoints > 0, "nothing was checked");
        let findings = [&self.lost[..], &self.leaked, &self.stuck].concat();
        assert!(findings.is_empty(), "with seed {}:\n{}", self.seed, findings.join("\n"));
    }

    pub(super) fn count(&mut self, fault: impl fmt::Debug) {
        *self.faults.entry(format!("{fault:?}")).or_default() += 1;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, took, projects, lifecycles, checkpoints, superseded, .. } = self;
        writeln!(f, "seed {seed}: {lifecycles} lifecycles of {projects} projects in {took:.0?}")?;
        for (fault, count) in &self.faults {
            writeln!(f, "{count:>7}  {fault}")?;
        }
        writeln!(
            f,
            "{checkpoints} acknowledged checkpoints are on the forge, {superseded} of them as superseded"
        )?;
        write!(f, "{} lost, {} leaked, {} stuck", self.lost.len(), self.leaked.len(), self.stuck.len())
    }
}
