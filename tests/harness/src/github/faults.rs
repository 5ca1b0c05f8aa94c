//! The ways in which a test can make the stand-in misbehave.

use std::time::{Duration, SystemTime};

/// A kind of request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    GetUser,
    GetOrganisation,
    GetInstallation,
    MintToken,
    ListInstallations,
    /// The web flow's code, for a user's token.
    ExchangeCode,
    RefreshToken,
    GetRepository,
    GetRepositoryById,
    CreateRepository,
    SetActions,
    /// The first request of git's every fetch, ls-remote and push.
    Advertise,
    Fetch,
    /// The request that carries a push's commands and pack.
    Push,
    Unknown,
}

/// What happens to one request.
#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// Nothing is done, and this 5xx is the answer.
    ServerError(u16),
    /// Nothing is done, and no answer ever comes.
    Hang,
    /// The work is done, and then the connection breaks.
    LoseReply,
    /// The work is done, and then a 502 is the answer, as when GitHub cuts a slow request off.
    TimeOut,
    /// Nothing is done, and this status sends the client to [`Rules::elsewhere`].
    Redirect(u16),
    /// A secondary rate limit, whose `status` is 403 or 429. `retry_after` is in seconds.
    SecondaryLimit { status: u16, retry_after: Option<u64> },
    /// The throttle on creating repositories, whose `status` is 403, 422 or 429.
    CreationThrottle { status: u16, retry_after: Option<u64> },
}

/// The lasting state of GitHub and of the account. Each field takes effect at once.
#[derive(Debug, Clone)]
pub struct Rules {
    /// An outage: REST and git answer 503.
    pub down: bool,
    /// What is left of the primary rate limit. It is 5,000 again at `rate_limit_reset`.
    pub requests_left: u32,
    pub rate_limit_reset: SystemTime,
    /// A repository younger than this is a 404, to REST and to git.
    pub hide_new_for: Duration,
    /// New repositories are public, whatever was asked.
    pub create_public: bool,
    /// Another stand-in's address, which is then the one in clone URLs and redirects.
    pub elsewhere: Option<String>,

    pub token_revoked: bool,
    /// The personal token's. Creating and pushing need `repo`; workflow files need `workflow`.
    pub scopes: Vec<&'static str>,
    /// The personal token does not show its scopes.
    pub fine_grained: bool,

    pub app_installed: bool,
    pub app_suspended: bool,
    /// What the installation may write: of `administration`, `contents` and `workflows`.
    pub app_permissions: Vec<&'static str>,
    /// For the installation tokens that are minted from now on.
    pub app_token_life: Duration,
    /// An installation token younger than this is refused.
    pub app_token_lag: Duration,
    /// How far GitHub's clock is behind the client's, when it checks a JWT.
    pub clock_behind: Duration,
    /// For the App's user tokens that are issued from now on. `None` if the App has opted out of expiry.
    pub user_token_life: Option<Duration>,
    /// What is said of their refresh tokens.
    pub refresh_token_life: Duration,
    /// Who belongs to the organisation, for the tokens that are issued from now on.
    pub members: Vec<&'static str>,

    /// Branches, such as `main`, to which every push is refused.
    pub protected_branches: Vec<String>,
    /// Push protection: a push that brings a file with this text is refused.
    pub secret: Option<String>,
    /// In bytes. A file of more than half of this draws a warning.
    pub file_size_limit: u64,
    /// In bytes.
    pub pack_size_limit: u64,
}

impl Default for Rules {
    fn default() -> Self {
        let hour = Duration::from_secs(60 * 60);
        Self {
            down: false,
            requests_left: 5000,
            rate_limit_reset: SystemTime::now() + hour,
            hide_new_for: Duration::ZERO,
            create_public: false,
            elsewhere: None,
            token_revoked: false,
            scopes: vec!["repo", "workflow"],
            fine_grained: false,
            app_installed: true,
            app_suspended: false,
            app_permissions: vec!["administration", "contents", "workflows"],
            app_token_life: hour,
            app_token_lag: Duration::ZERO,
            clock_behind: Duration::ZERO,
            user_token_life: Some(8 * hour),
            refresh_token_life: 184 * 24 * hour,
            members: Vec::new(),
            protected_branches: Vec::new(),
            secret: None,
            file_size_limit: 100 << 20,
            pack_size_limit: 2 << 30,
        }
    }
}
