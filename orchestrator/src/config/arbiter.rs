//! Where the arbiter is, or how to start it.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{bail, ensure};
use url::Url;

use super::{
    Database, LogFormat, Sources, parse,
    resolve::companion,
    table::{ARBITER, ARBITER_DATABASE_URL, ARBITER_LISTEN, ARBITER_PUBLIC_URL, ARBITER_URL},
};
use crate::data_dir::DataDir;

#[derive(Debug, Clone)]
pub struct ArbiterSettings {
    pub place: ArbiterPlace,
    /// Absent if browsers reach it as the orchestrator does.
    pub public_url: Option<Url>,
}

#[derive(Debug, Clone)]
pub enum ArbiterPlace {
    Elsewhere(Url),
    Child(ArbiterChild),
}

#[derive(Debug, Clone)]
pub struct ArbiterChild {
    pub program: PathBuf,
    /// Absent for the usual port or, if that is taken, a free one.
    pub listen: Option<SocketAddr>,
    pub database: Database,
    pub log: String,
    pub log_format: Option<LogFormat>,
}

impl Sources {
    /// `database` and `listen` are the orchestrator's own.
    pub(super) fn arbiter(
        &self,
        data_dir: &DataDir,
        database: &Database,
        listen: SocketAddr,
    ) -> anyhow::Result<Option<ArbiterSettings>> {
        let all = [ARBITER_LISTEN, ARBITER_DATABASE_URL, ARBITER_URL, ARBITER_PUBLIC_URL];
        if !self.value(ARBITER, parse::boolean)? {
            return self.refuse(&all, ARBITER, "true").map(|()| None);
        }
        let public_url = self.get(ARBITER_PUBLIC_URL, parse::http_url)?;
        if let Some(url) = self.get(ARBITER_URL, parse::http_url)? {
            // `BERTH_ARBITER_LISTEN` and the rest may be meant for that arbiter, in a shared environment.
            return Ok(Some(ArbiterSettings { place: ArbiterPlace::Elsewhere(url), public_url }));
        }
        let Some(program) = companion("berth-arbiter") else {
            if all.iter().chain([&ARBITER]).any(|setting| self.given(setting).is_some()) {
                bail!(
                    "berth-arbiter is neither beside berth nor on PATH; install it, or set BERTH_ARBITER_URL \
                     to where one runs"
                );
            }
            // An installation that has copied only `berth` and `berthd` goes on working.
            return Ok(None);
        };
        let any_port = (listen.port() == 0).then(|| SocketAddr::from(([127, 0, 0, 1], 0)));
        let own = match (self.given_database(ARBITER_DATABASE_URL)?, database) {
            (Some(given), _) => given,
            (None, Database::Sqlite(_)) => Database::Sqlite(data_dir.arbiter_database()),
            // Each replica starts one, and they must all decide in one place.
            (None, postgres) => postgres.clone(),
        };
        match (&own, database) {
            (Database::Sqlite(own), Database::Sqlite(store)) => {
                ensure!(
                    own != store,
                    "BERTH_ARBITER_DATABASE_URL is the store's file; give the arbiter its own"
                )
            }
            (Database::Sqlite(_), _) => ensure!(
                self.given(super::table::PEER_LISTEN).is_none(),
                "replicas cannot share the SQLite in BERTH_ARBITER_DATABASE_URL; give a postgres:// URL"
            ),
            _ => {}
        }
        let child = ArbiterChild {
            program,
            listen: self.get(ARBITER_LISTEN, parse::address)?.or(any_port),
            database: own,
            log: self.log_filter()?,
            log_format: self.log_format()?,
        };
        Ok(Some(ArbiterSettings { place: ArbiterPlace::Child(child), public_url }))
    }
}
