//! What can go wrong in a soak.

use fastrand::Rng;

macro_rules! kinds {
    ($(#[$doc:meta])* $name:ident { $($(#[$kind_doc:meta])* $kind:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($(#[$kind_doc])* $kind,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];
        }
    };
}

kinds! {
    /// What befalls one lifecycle.
    Mishap {
        /// Only the storms, and the requests that others spoil.
        NoMishap,
        /// This and the next two spoil one request, which may be another project's.
        ServerError,
        ReplyLost,
        GatewayTimeout,
        RepositoryRenamed,
        /// It is deleted, and the project is moved to a new one.
        RepositoryDeleted,
        ArchivedDuringClose,
        PublicDuringClose,
        BranchProtected,
        SecretRefused,
        OwnerPushesToMain,
        OwnerPushesToAutosave,
        AgentPushes,
        CheckpointRestored,
        DaemonKilled,
        DaemonTerminated,
        MachineEvicted,
        MachineVanished,
        MachineVanishedDuringClose,
        MachineCutOff,
        CloseCancelled,
        /// While the forge takes nothing.
        ForcedKeepSaved,
        ForcedDiscard,
    }
}

kinds! {
    /// What befalls all projects at once.
    Storm {
        OrchestratorKilled,
        OrchestratorStopped,
        ForgeDown,
        ForgeHangs,
        PrimaryRateLimit,
        SecondaryRateLimit,
        CreationThrottled,
        NewRepositoriesHidden,
        TokenRevoked,
    }
}

/// Deals every card, in a random order, before it deals any again. So a short run meets them all.
pub struct Deck<T> {
    cards: Vec<T>,
    undealt: Vec<T>,
    rng: Rng,
}

impl<T: Copy> Deck<T> {
    pub fn new(cards: &[T], rng: Rng) -> Self {
        Self { cards: cards.into(), undealt: Vec::new(), rng }
    }

    pub fn draw(&mut self) -> T {
        if self.undealt.is_empty() {
            self.undealt.clone_from(&self.cards);
            self.rng.shuffle(&mut self.undealt);
        }
        self.undealt.pop().expect("a deck has cards")
    }
}
