//! The files of a project's workspace.

use std::{
    fmt::{self, Write},
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use reqwest::{
    Body, Method, RequestBuilder, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_MATCH, IF_NONE_MATCH},
};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{Client, Error, FileEntry, Page, ProjectId, accepted, send};

/// Longer than the server waits for a machine.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(400);
const CHUNK_BYTES: usize = 64 << 10;

/// How to read. The default is all of a file, or the first page of a directory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadFile {
    /// The ETag of a version that need not be sent again.
    pub if_none_match: Option<String>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

/// How to write. The default replaces whatever file is there, and keeps its mode.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteFile {
    /// Only if the file has this ETag.
    pub if_match: Option<String>,
    /// With `*`, only if there is no such file.
    pub if_none_match: Option<String>,
    pub executable: Option<bool>,
}

/// How to delete. The default deletes any file, and a directory only if it is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeleteFile {
    /// Only if the file has this ETag.
    pub if_match: Option<String>,
    pub recursive: bool,
}

/// What is at a path.
#[derive(Debug)]
#[non_exhaustive]
pub enum FileContent {
    File(Download),
    Directory(Page<FileEntry>),
    /// It is the file that [`ReadFile::if_none_match`] names.
    Unchanged,
}

/// A file's bytes as they arrive. It ends in an error unless all of them did.
pub struct Download {
    pub etag: String,
    pub executable: bool,
    chunks: BoxStream<'static, Result<Bytes, Error>>,
}

/// A file as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WrittenFile {
    pub entry: FileEntry,
    pub etag: String,
    pub created: bool,
}

impl Client {
    /// `path` is relative to the workspace, whose top is the empty path.
    pub async fn read_file(&self, id: &ProjectId, path: &str, how: &ReadFile) -> Result<FileContent, Error> {
        let request = self.file(Method::GET, id, path, None, how.if_none_match.as_deref());
        let request = request.query(&[("cursor", &how.cursor)]).query(&[("limit", how.limit)]);
        let response = request.send().await.map_err(Error::transport)?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(FileContent::Unchanged);
        }
        let response = accepted(response).await?;
        if header(&response, CONTENT_TYPE.as_str())?.starts_with("application/json") {
            return json(response).await.map(FileContent::Directory);
        }
        Ok(FileContent::File(Download {
            etag: header(&response, ETAG.as_str())?,
            executable: header(&response, FileEntry::EXECUTABLE_HEADER)? == "true",
            chunks: response.bytes_stream().map_err(Error::transport).boxed(),
        }))
    }

    /// Replaces or creates the file in one step, and makes its directories.
    pub async fn write_file(
        &self,
        id: &ProjectId,
        path: &str,
        content: impl Into<Bytes>,
        how: &WriteFile,
    ) -> Result<WrittenFile, Error> {
        written(self.writing(id, path, how).body(content.into())).await
    }

    /// The same, in flat memory. With a `length`, a file that does not fit is refused before it is
    /// sent. If reading `source` fails, the file stays as it was.
    pub async fn write_file_from(
        &self,
        id: &ProjectId,
        path: &str,
        source: impl AsyncRead + Unpin + Send + 'static,
        length: Option<u64>,
        how: &WriteFile,
    ) -> Result<WrittenFile, Error> {
        let chunks = stream::try_unfold(source, async |mut source| {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            io::Result::Ok((source.read_buf(&mut chunk).await? > 0).then_some((chunk, source)))
        });
        let request = self.writing(id, path, how).body(Body::wrap_stream(chunks));
        written(length.into_iter().fold(request, |request, length| request.header(CONTENT_LENGTH, length)))
            .await
    }

    /// Makes the directory and those above it, unless they are there.
    pub async fn make_directory(&self, id: &ProjectId, path: &str) -> Result<(), Error> {
        let path = format!("{}/", if path.is_empty() { "." } else { path });
        send(self.file(Method::PUT, id, &path, None, None).timeout(CHANGE_TIMEOUT)).await.map(drop)
    }

    pub async fn delete_file(&self, id: &ProjectId, path: &str, how: &DeleteFile) -> Result<(), Error> {
        let request = self.file(Method::DELETE, id, path, how.if_match.as_deref(), None);
        send(request.query(&[("recursive", how.recursive)]).timeout(CHANGE_TIMEOUT)).await.map(drop)
    }

    fn writing(&self, id: &ProjectId, path: &str, how: &WriteFile) -> RequestBuilder {
        let request = self.file(Method::PUT, id, path, how.if_match.as_deref(), how.if_none_match.as_deref());
        request.query(&[("executable", how.executable)]).header(CONTENT_TYPE, "application/octet-stream")
    }

    fn file(
        &self,
        method: Method,
        id: &ProjectId,
        path: &str,
        if_match: Option<&str>,
        if_none_match: Option<&str>,
    ) -> RequestBuilder {
        let mut request = self.project(method, id, &format!("/files/{}", encode(path)));
        for (name, value) in [(IF_MATCH, if_match), (IF_NONE_MATCH, if_none_match)] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        request
    }
}

/// A URL's `.` and `..` are resolved before it is sent, and could lead to another route. So a path
/// that has any goes as a single segment.
fn encode(path: &str) -> String {
    let whole = path.starts_with('/') || path.split('/').any(|name| matches!(name, "." | ".."));
    let mut encoded = String::from(if matches!(path, "." | "..") { ".%2F" } else { "" });
    for byte in path.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || (byte == b'/' && !whole) {
            encoded.push(byte.into());
        } else {
            let _ = write!(encoded, "%{byte:02X}");
        }
    }
    encoded
}

async fn written(request: RequestBuilder) -> Result<WrittenFile, Error> {
    let response = send(request).await?;
    let (etag, created) = (header(&response, ETAG.as_str())?, response.status() == StatusCode::CREATED);
    Ok(WrittenFile { entry: json(response).await?, etag, created })
}

async fn json<T: serde::de::DeserializeOwned>(response: Response) -> Result<T, Error> {
    serde_json::from_slice(&response.bytes().await.map_err(Error::transport)?).map_err(Error::unexpected)
}

fn header(response: &Response, name: &str) -> Result<String, Error> {
    let value = response.headers().get(name).and_then(|value| value.to_str().ok());
    value.map(str::to_owned).ok_or_else(|| Error::unexpected(format_args!("no `{name}` header")))
}

impl Stream for Download {
    type Item = Result<Bytes, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.chunks.poll_next_unpin(context)
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("etag", &self.etag).finish_non_exhaustive()
    }
}
