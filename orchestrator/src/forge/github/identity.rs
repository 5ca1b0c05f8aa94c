//! Whose a user's token is, and whether it will do.

use http::StatusCode;
use serde::Deserialize;

use super::{
    GitHub,
    api::Call,
    app::{Installation, Scope},
};
use crate::forge::{
    ForgeError, Trouble,
    rest::{self, Identity},
};

const PAGE: usize = 100;
const MOST_PAGES: usize = 20;

impl GitHub {
    /// `through_app` says that the token came from the App's web flow.
    pub async fn identify(&self, through_app: bool) -> Result<Identity, ForgeError> {
        let user = self.send(Scope::Account, Call::get("/user")).await?;
        let login = rest::login(&user)?;
        let id = match &self.organisation {
            None => rest::account_id(&user, &login)?,
            Some(name) => {
                rest::account_id(&self.send(Scope::Account, Call::get(format!("/orgs/{name}"))).await?, name)?
            }
        };
        let warning = match through_app {
            true => self.check_installation(id, self.organisation.as_ref().unwrap_or(&login)).await?,
            false => self.check_token().await?,
        };
        Ok(Identity { id, login, warning })
    }

    /// Looks only among the installations that GitHub shows this user.
    async fn check_installation(&self, account: u64, name: &str) -> Result<Option<&'static str>, ForgeError> {
        #[derive(Deserialize)]
        struct Listed {
            installations: Vec<Installation>,
        }
        for page in 1..=MOST_PAGES {
            let call = Call::get(format!("/user/installations?per_page={PAGE}&page={page}"));
            let reply = self.send(Scope::Account, call).await?;
            if reply.status == StatusCode::NOT_FOUND {
                break;
            }
            let Listed { installations } = reply.json("list the App's installations")?;
            if let Some(installation) = installations.iter().find(|found| found.target_id == account) {
                return judge(installation, name);
            }
            if installations.len() < PAGE {
                break;
            }
        }
        let detail = format!(
            "The App is not installed on {name}, or this user has no access there. Install it from the App's \
             page on GitHub, and authorise again."
        );
        Err(ForgeError::new(Trouble::Forbidden, detail))
    }
}

fn judge(installation: &Installation, name: &str) -> Result<Option<&'static str>, ForgeError> {
    let lacking = ["administration", "contents"].into_iter().find(|needed| !installation.may_write(needed));
    let detail = match (&installation.suspended_at, lacking) {
        (Some(_), _) => format!("The App is suspended on {name}. Unsuspend it in that account's settings."),
        (_, Some(needed)) => {
            format!(
                "The App lacks write access to `{needed}` on {name}. Approve that in the account's settings."
            )
        }
        (None, None) => return Ok(installation.warning()),
    };
    Err(ForgeError::new(Trouble::Forbidden, detail))
}
