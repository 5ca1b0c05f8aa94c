//! Searching projects and owners. The matching is done here and not in SQL: a project's name is
//! encrypted, and SQLite knows the case of ASCII letters only.

use berth_protocol::{ProjectId, api::Owner};
use futures::TryStreamExt;
use serde::Deserialize;
use sqlx::{Row, any::AnyRow};

use super::{
    Cursor, Filter, Slice, Store, Whose,
    projects::{filtered, spec_place},
    row::{Columns, present},
};
use crate::project::Project;

/// Between so many rows, others get their turn on SQLite's one connection.
const BATCH: u32 = 500;
/// A shorter text would be found in some ids by chance.
const SHORTEST_PART_OF_AN_ID: usize = 6;

/// A text to look for, in any case.
pub struct Search(String);

impl Search {
    /// `None` if there is nothing to look for.
    pub fn new(text: &str) -> Option<Self> {
        Some(Self(fold(text.trim()))).filter(|search| !search.0.is_empty())
    }

    fn is_in(&self, text: &str) -> bool {
        fold(text).contains(&self.0)
    }

    fn is_in_id(&self, id: &str) -> bool {
        self.0.len() >= SHORTEST_PART_OF_AN_ID && id.contains(&self.0)
    }

    fn finds_owner(&self, id: &str, name: &str, external_id: Option<&str>) -> bool {
        self.is_in_id(id) || self.is_in(name) || external_id.is_some_and(|text| self.is_in(text))
    }
}

/// Lowering gives a Greek sigma one of two forms, by where in a word it stands.
fn fold(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_lowercase().replace('ς', "σ") }
}

impl Store {
    /// Those of [`Store::projects`] that `search` finds.
    pub async fn search_projects(
        &self,
        filter: &Filter,
        search: &Search,
        limit: u32,
    ) -> anyhow::Result<Vec<Project>> {
        let (mut filter, mut found) = (filter.clone(), Vec::new());
        loop {
            let (ids, last) = self.search_batch(&filter, search, limit as usize - found.len()).await?;
            for id in ids {
                // It may have changed or gone since, and then the search goes on for another.
                let is_wanted =
                    |project: &Project| filter.state.is_none_or(|state| state == project.lifecycle.state);
                found.extend(self.project(&id).await?.filter(is_wanted));
            }
            if last.is_none() || found.len() == limit as usize {
                return Ok(found);
            }
            filter.after = last;
        }
    }

    /// Up to `wanted` matches, and the last project looked at if there may be more.
    async fn search_batch(
        &self,
        filter: &Filter,
        search: &Search,
        wanted: usize,
    ) -> anyhow::Result<(Vec<ProjectId>, Option<Cursor>)> {
        let select = filtered!(
            "SELECT p.id, p.created_at, p.canvas_id, p.spec, p.owner_id, o.name, o.external_id, s.repository
             FROM projects p LEFT JOIN owners o ON o.id = p.owner_id LEFT JOIN saves s ON s.project_id = p.id ",
            filter,
            BATCH
        );
        // Row by row, since a spec may take a megabyte.
        let (mut rows, mut ids, mut seen) = (select.fetch(&self.pool), Vec::new(), 0);
        while let Some(row) = rows.try_next().await? {
            let id: ProjectId = present(row.parsed("id"))?;
            // Someone who has one project alone may not read its owner, and so may not search that either.
            if self.finds(search, &id, &row, filter.id.is_none())? {
                ids.push(id.clone());
            }
            seen += 1;
            if seen == BATCH || ids.len() == wanted {
                return Ok((ids, Some(Cursor { created_at: present(row.time("created_at"))?, id })));
            }
        }
        Ok((ids, None))
    }

    fn finds(
        &self,
        search: &Search,
        id: &ProjectId,
        row: &AnyRow,
        knows_owner: bool,
    ) -> anyhow::Result<bool> {
        #[derive(Deserialize)]
        struct Named {
            #[serde(default)]
            name: String,
        }
        #[derive(Deserialize)]
        struct Hosted {
            full_name: String,
        }
        let (owner, external_id): (String, Option<String>) =
            (row.try_get("owner_id")?, row.try_get("external_id")?);
        if search.is_in_id(id.as_str())
            || search.is_in(&row.try_get::<String, _>("canvas_id")?)
            || (knows_owner
                && search.finds_owner(&owner, &row.try_get::<String, _>("name")?, external_id.as_deref()))
            || row.json::<Hosted>("repository")?.is_some_and(|hosted| search.is_in(&hosted.full_name))
        {
            return Ok(true);
        }
        let spec = self.cipher.open(&spec_place(id), &row.try_get::<Vec<u8>, _>("spec")?)?;
        Ok(search.is_in(&serde_json::from_slice::<Named>(&spec)?.name))
    }

    /// Those of [`Store::owners`] that `search` finds.
    pub async fn search_owners(
        &self,
        whose: &Whose,
        external_id: Option<&str>,
        search: &Search,
        slice: &Slice,
    ) -> anyhow::Result<Vec<Owner>> {
        let (mut batch, mut found) = (Slice { cursor: slice.cursor.clone(), limit: BATCH }, Vec::new());
        loop {
            let owners = self.owners(whose, external_id, &batch).await?;
            batch.cursor = owners.get(BATCH as usize).map(|last| (last.created_at, last.id.clone()));
            let finds =
                |owner: &Owner| search.finds_owner(&owner.id, &owner.name, owner.external_id.as_deref());
            found.extend(owners.into_iter().filter(finds));
            if batch.cursor.is_none() || found.len() > slice.limit as usize {
                found.truncate(slice.limit as usize + 1);
                return Ok(found);
            }
        }
    }
}
