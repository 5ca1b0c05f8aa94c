//! What the project's assignment says about saving.

use berth_protocol::tunnel::Assignment;

use super::{
    import::{BlobId, parse_id},
    mask::Secrets,
};

#[derive(Default)]
pub struct Policy {
    pub secrets: Secrets,
    pub refusals: Vec<Refusal>,
    keep: Vec<String>,
}

/// A version of a file that the forge will not take.
pub struct Refusal {
    pub path: Vec<u8>,
    pub blob: BlobId,
    pub instead: Option<BlobId>,
    /// The store has `instead`.
    pub at_hand: bool,
}

impl Policy {
    pub fn of(assignment: &Assignment) -> Self {
        let refusals = assignment.refused.iter().filter_map(|file| {
            let (blob, instead) = (parse_id(&file.blob)?, file.instead.as_deref().and_then(parse_id));
            Some(Refusal { path: file.path.clone().into_bytes(), blob, instead, at_hand: false })
        });
        let secrets = Secrets::new(&assignment.secrets);
        Self { secrets, refusals: refusals.collect(), keep: assignment.keep.clone() }
    }

    /// Whether `path` is, or is below, one of the `keep` paths.
    pub fn keeps(&self, path: &[u8]) -> bool {
        self.keep.iter().any(|kept| matches!(path.strip_prefix(kept.as_bytes()), Some([] | [b'/', ..])))
    }

    pub fn refusal(&self, path: &[u8], blob: &BlobId) -> Option<&Refusal> {
        self.refusals.iter().find(|refusal| refusal.blob == *blob && refusal.path == path)
    }
}

/// Whether going from one assignment to the other calls for a save.
pub fn differs(a: &Assignment, b: &Assignment) -> bool {
    (&a.secrets, &a.keep, &a.refused, a.moves) != (&b.secrets, &b.keep, &b.refused, b.moves)
}
