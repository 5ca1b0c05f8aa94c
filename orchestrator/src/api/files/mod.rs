//! Reading, writing and deleting the files of a project's workspace.

mod request;
mod transfer;

use std::time::Duration;

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::State,
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode,
        header::{
            CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG,
            X_CONTENT_TYPE_OPTIONS,
        },
    },
    response::{IntoResponse, Response},
};
use berth_protocol::{
    ProjectId,
    api::{ConflictProblem, FileEntry, Page},
    arbiter::normalize,
    files::{Conditions, FileCall, FileReply, MAX_UPLOAD_BYTES, Operation, too_large},
    tunnel::ToDaemon,
};
use berth_tunnel::Stream;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use self::{request::Target, transfer::Upload};
use super::{
    Api, Shared,
    access::{Caller, Working},
    extract::Query,
    paging::Paging,
    problem::ApiError,
    reserving::Hold,
    validate,
};
use crate::gateway::bounded_fault;

/// A recursive delete answers when the tree is off the disk.
const ANSWER_LIMIT: Duration = Duration::from_secs(300);
/// A name has 255 bytes and a symlink's target 4,095, each of which may become a U+FFFD of three.
const LONGEST_NAME: usize = 3 * 255;
const LONGEST_TARGET: usize = 3 * 4095;
const LONGEST_CURSOR: usize = 2 * 255;

/// Whatever a file holds and is called, no browser shows it or runs it, and no shared cache keeps it.
const INERT: [(HeaderName, &str); 5] = [
    (CONTENT_TYPE, "application/octet-stream"),
    (CONTENT_DISPOSITION, "attachment"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
    (CACHE_CONTROL, "private, no-cache, no-transform"),
];

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Writing {
    /// Sets or clears the executable bit. By default a file keeps its mode, and a new one has 644.
    executable: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Deleting {
    /// Delete a directory with all that is in it.
    recursive: Option<bool>,
}

/// List the top of the workspace
#[utoipa::path(get, path = "/v1/projects/{id}/files", tag = "machine", params(("id" = ProjectId, Path), Paging),
    responses((status = 200, description = "A page of entries, by name.", body = Page<FileEntry>)))]
pub async fn list_workspace(
    api: Shared,
    target: Target,
    id: Working,
    caller: Caller,
    paging: Query<Paging>,
) -> Result<Response, ApiError> {
    get_file(api, target, id, caller, paging).await
}

/// Read a file, or list a directory
///
/// A file is always `application/octet-stream`, with `ETag`, `Content-Length` and `Berth-Executable`. A
/// download that breaks off ends short of its length. A directory is `application/json`.
#[utoipa::path(get, path = "/v1/projects/{id}/files/{*path}", tag = "machine",
    params(("id" = ProjectId, Path), ("path" = String, Path, description = "In the workspace. It may have slashes."),
        ("If-Match" = Option<String>, Header), ("If-None-Match" = Option<String>, Header), Paging),
    responses((status = 200, description = "The file's bytes, or a page of the directory's entries.",
            content((String = "application/octet-stream"), (Page<FileEntry> = "application/json"))),
        (status = 304, description = "`If-None-Match` has the file's ETag.")))]
pub async fn get_file(
    State(api): Shared,
    target: Target,
    Working(id): Working,
    caller: Caller,
    Query(Paging { cursor, limit }): Query<Paging>,
) -> Result<Response, ApiError> {
    let limit = validate::within("limit", limit.unwrap_or(100), 1..=500)? as usize;
    match call(&api, &id, target, Operation::Read { cursor, limit }).await? {
        (FileReply::File { tag, size, executable }, stream) => {
            let executable = [(FileEntry::EXECUTABLE_HEADER, executable.to_string())];
            let (tag, length) = (tagged(Some(tag))?, [(CONTENT_LENGTH, size.to_string())]);
            Ok((INERT, tag, length, executable, transfer::download(stream, size, &caller)).into_response())
        }
        (FileReply::Unchanged { tag }, _) => {
            Ok((StatusCode::NOT_MODIFIED, INERT, tagged(Some(tag))?, ()).into_response())
        }
        (FileReply::Directory(page), _) if is_sound(&page, limit) => {
            Ok(([(X_CONTENT_TYPE_OPTIONS, "nosniff")], Json(page)).into_response())
        }
        (other, _) => Err(failure(other)),
    }
}

/// Write a file
///
/// The body is the content, of up to 1 GiB. It replaces the file in one step once all of it has arrived,
/// and missing directories are made. A path that ends in a slash, with no body, makes a directory.
#[utoipa::path(put, path = "/v1/projects/{id}/files/{*path}", tag = "machine",
    params(("id" = ProjectId, Path), ("path" = String, Path, description = "In the workspace. It may have slashes."),
        ("If-Match" = Option<String>, Header), ("If-None-Match" = Option<String>, Header), Writing),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "It is replaced. `ETag` is the new one.", body = FileEntry),
        (status = 201, description = "It is new.", body = FileEntry),
        (status = 409, description = "Someone else may hold it.", body = ConflictProblem, content_type = "application/problem+json")))]
pub async fn put_file(
    State(api): Shared,
    target: Target,
    Working(id): Working,
    caller: Caller,
    Query(Writing { executable }): Query<Writing>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let length = body.size_hint().exact();
    let mut upload = Upload::new(body, &headers);
    request::check_whole(&headers)?;
    let operation = match length {
        Some(length) if length > MAX_UPLOAD_BYTES => return Err(failure(FileReply::Refused(too_large()))),
        _ if !target.path.ends_with('/') => Operation::Write { length, executable },
        _ if executable.is_none() && upload.next().await?.is_none() => Operation::MakeDirectory,
        _ => {
            return Err(ApiError::invalid(
                "A path that ends in a slash makes a directory, and takes no body or `executable`. Name a file.",
            ));
        }
    };
    let hold = hold(&api, &id, &caller, &target, true).await?;
    let written = match call(&api, &id, target, operation).await {
        Ok((FileReply::Send, stream)) => upload.send(stream, &caller, &hold).await,
        other => other.map(|(reply, _)| reply),
    };
    hold.release().await;
    match written? {
        FileReply::Written { entry, tag, created } if is_bounded(&entry) => {
            let status = if created { StatusCode::CREATED } else { StatusCode::OK };
            Ok((status, tagged(tag)?, Json(entry)).into_response())
        }
        other => Err(failure(other)),
    }
}

/// Delete a file or a directory
///
/// A symlink is deleted itself, and what it points to stays.
#[utoipa::path(delete, path = "/v1/projects/{id}/files/{*path}", tag = "machine",
    params(("id" = ProjectId, Path), ("path" = String, Path, description = "In the workspace. It may have slashes."),
        ("If-Match" = Option<String>, Header), Deleting),
    responses((status = 204, description = "It is deleted."),
        (status = 409, description = "Someone else may hold it.", body = ConflictProblem, content_type = "application/problem+json")))]
pub async fn delete_file(
    State(api): Shared,
    target: Target,
    Working(id): Working,
    caller: Caller,
    Query(Deleting { recursive }): Query<Deleting>,
) -> Result<StatusCode, ApiError> {
    let hold = hold(&api, &id, &caller, &target, false).await?;
    let deleted = call(&api, &id, target, Operation::Delete { recursive: recursive == Some(true) }).await;
    hold.release().await;
    match deleted? {
        (FileReply::Deleted, _) => Ok(StatusCode::NO_CONTENT),
        (other, _) => Err(failure(other)),
    }
}

/// Reserves the path as it is written and, since it may go through symlinks, where it leads.
async fn hold(
    api: &Api,
    id: &ProjectId,
    caller: &Caller,
    target: &Target,
    follow: bool,
) -> Result<Hold, ApiError> {
    let mut paths = Vec::new();
    if api.arbiter.exists() {
        let asked = Target { path: target.path.clone(), conditions: Conditions::default() };
        let real = match call(api, id, asked, Operation::Locate { follow }).await? {
            (FileReply::Located { path }, _) => path,
            (other, _) => return Err(failure(other)),
        };
        // Making a directory, or failing to write one, changes nothing that is in it.
        let name = |path: &str| path.trim_end_matches('/').to_owned();
        let both = [if follow { name(&real) } else { real }, name(&target.path)];
        paths.extend(both.iter().filter_map(|path| normalize(path).ok()));
        paths.dedup();
    }
    api.hold(id, caller.actor(), paths).await
}

/// Every read and change goes to the machine through here. Gives its first reply.
async fn call(
    api: &Api,
    id: &ProjectId,
    Target { path, conditions }: Target,
    operation: Operation,
) -> Result<(FileReply, Stream), ApiError> {
    if !matches!(operation, Operation::Read { .. } | Operation::Locate { .. }) {
        api.note_activity(id).await;
    }
    let (project, machine) = api.await_able_machine(id).await?;
    let call = ToDaemon::Files(FileCall { generation: project.generation, path, conditions, operation });
    let asking = async {
        let mut stream = api.links.call(&machine, &call).await.ok()?;
        Some((stream.receive().await.ok()?, stream))
    };
    timeout(ANSWER_LIMIT, asking).await.ok().flatten().ok_or_else(broken_off)
}

/// The error for a reply that is not the one hoped for.
fn failure(reply: FileReply) -> ApiError {
    let FileReply::Refused(fault) = reply else { return senseless() };
    let status = match fault.code.as_str() {
        "invalid_request" | "invalid_path" | "outside_workspace" => StatusCode::BAD_REQUEST,
        "file_not_found" => StatusCode::NOT_FOUND,
        "precondition_failed" => StatusCode::PRECONDITION_FAILED,
        "too_large" | "disk_quota_exceeded" | "disk_full" => StatusCode::PAYLOAD_TOO_LARGE,
        "too_many_transfers" | "too_many_commands" => StatusCode::TOO_MANY_REQUESTS,
        "file_failed" => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    };
    ApiError::of_fault(status, bounded_fault(fault))
}

fn tagged(tag: Option<String>) -> Result<Option<[(HeaderName, HeaderValue); 1]>, ApiError> {
    let Some(tag) = tag else { return Ok(None) };
    let sound = tag.len() <= 64 && tag.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let value = HeaderValue::try_from(format!("\"{tag}\"")).ok().filter(|_| sound);
    Ok(Some([(ETAG, value.ok_or_else(senseless)?)]))
}

/// Callers join these names to paths of their own, so a machine must not get `..` past here.
fn is_sound(page: &Page<FileEntry>, limit: usize) -> bool {
    page.items.len() <= limit
        && page.items.iter().all(|entry| entry.has_plain_name() && is_bounded(entry))
        && page.next_cursor.as_ref().is_none_or(|cursor| cursor.len() <= LONGEST_CURSOR)
}

fn is_bounded(entry: &FileEntry) -> bool {
    entry.name.len() <= LONGEST_NAME
        && entry.target.as_ref().is_none_or(|target| target.len() <= LONGEST_TARGET)
}

fn broken_off() -> ApiError {
    ApiError::machine_unreachable(
        "The connection to the machine ended before it answered. A change was made whole or not at all; \
         read the file to see which.",
    )
}

fn senseless() -> ApiError {
    ApiError::machine_unreachable(
        "The machine's answer makes no sense. Close and open the project for a new one.",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_machine_cannot_list_a_name_that_leads_elsewhere_or_put_its_own_text_in_a_header() {
        let page = |name: &str| {
            let entry = json!({"name": name, "kind": "file", "size": 0, "executable": false, "modified_at": "2020-01-01T00:00:00Z"});
            Page { items: vec![serde_json::from_value(entry).unwrap()], next_cursor: None }
        };
        assert!(is_sound(&page("..."), 1) && !is_sound(&page("a"), 0));
        for name in ["", ".", "..", "../a", "/a", "a\0", &"a".repeat(1000)] {
            assert!(!is_sound(&page(name), 1), "{name}");
        }
        assert!(tagged(Some("a\", \"b".into())).is_err());
    }
}
