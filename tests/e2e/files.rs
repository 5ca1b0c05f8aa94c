//! Reading and changing the workspace's files.

mod confinement;
mod copy;
mod transfers;

use berth_client::{
    DeleteFile, Error, FileContent, FileEntry, FileKind, Project, ReadFile, WriteFile, WrittenFile,
};
use berth_harness::server::Server;
use futures::{TryStreamExt, future::join_all};

use crate::{
    berth::{clone, embedded},
    callers::{Reply, Who},
};

/// One open project.
struct Files {
    server: Server,
    project: Project,
}

impl Files {
    async fn open(variables: &[(&str, &str)]) -> Self {
        let server = embedded(variables).await;
        Self { project: server.open("files").await, server }
    }

    async fn bash(&self, script: &str) -> String {
        self.server.bash(&self.project, script).await
    }

    async fn write(&self, path: &str, text: &str) -> Result<WrittenFile, Error> {
        self.write_with(path, text, |_| {}).await
    }

    async fn write_with(
        &self,
        path: &str,
        text: &str,
        choose: impl FnOnce(&mut WriteFile),
    ) -> Result<WrittenFile, Error> {
        let mut how = WriteFile::default();
        choose(&mut how);
        self.server.client.write_file(&self.project.id, path, text.to_owned(), &how).await
    }

    async fn get(&self, path: &str) -> Result<FileContent, Error> {
        self.server.client.read_file(&self.project.id, path, &ReadFile::default()).await
    }

    /// The text and its ETag.
    async fn read(&self, path: &str) -> Result<(String, String), Error> {
        let FileContent::File(download) = self.get(path).await? else { panic!("{path} is no file") };
        let etag = download.etag.clone();
        Ok((String::from_utf8(download.try_collect::<Vec<_>>().await?.concat()).unwrap(), etag))
    }

    /// In pages of three.
    async fn list(&self, path: &str) -> Vec<FileEntry> {
        let (mut how, mut entries) = (ReadFile::default(), Vec::new());
        how.limit = Some(3);
        loop {
            let content = self.server.client.read_file(&self.project.id, path, &how).await.unwrap();
            let FileContent::Directory(page) = content else { panic!("{path} is no directory") };
            assert!(page.items.len() <= 3);
            entries.extend(page.items);
            how.cursor = page.next_cursor;
            if how.cursor.is_none() {
                return entries;
            }
        }
    }

    async fn delete(&self, path: &str, recursive: bool) -> Result<(), Error> {
        let mut how = DeleteFile::default();
        how.recursive = recursive;
        self.server.client.delete_file(&self.project.id, path, &how).await
    }

    fn request(&self, method: &str, rest: &str) -> reqwest::RequestBuilder {
        Who::operator(&self.server).request(&format!("{method} /v1/projects/{}/files{rest}", self.project.id))
    }
}

/// The status and the code.
#[track_caller]
fn refusal<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    let error = outcome.unwrap_err();
    let problem = error.problem().unwrap_or_else(|| panic!("{error:?}"));
    format!("{} {}", problem.status, problem.code)
}

#[tokio::test]
async fn a_file_is_written_with_its_directories_keeps_its_mode_and_ends_on_the_forge() {
    let files = Files::open(&[]).await;
    let odd = "a b/%2F?#+/語.txt";
    let written = files.write(odd, "one").await.unwrap();
    assert_eq!((written.created, written.entry.name.as_str(), written.entry.size), (true, "語.txt", 3));
    assert_eq!(files.read(odd).await.unwrap(), ("one".into(), written.etag));
    files.write("empty", "").await.unwrap();
    assert_eq!(files.read("empty").await.unwrap().0, "");

    files.bash("echo old > run; chmod 750 run; ln run twin").await;
    assert!(!files.write("run", "new").await.unwrap().created);
    assert_eq!(files.bash("stat -c %a run empty; cat twin").await, "750\n644\nold\n");
    files.write_with("run", "new", |how| how.executable = Some(false)).await.unwrap();
    files.write_with("tool", "", |how| how.executable = Some(true)).await.unwrap();
    assert_eq!(files.bash("stat -c %a run tool").await, "640\n755\n");
    assert!(matches!(files.get("tool").await.unwrap(), FileContent::File(tool) if tool.executable));

    assert_eq!(refusal(files.get("none").await), "404 file_not_found");
    assert_eq!(refusal(files.write("a b", "").await), "409 is_a_directory");
    assert_eq!(refusal(files.write("run/below", "").await), "409 not_a_directory");
    assert_eq!(refusal(files.write("directory/", "text").await), "400 invalid_request");
    assert_eq!(refusal(files.write(&format!("new/{}", "n".repeat(256)), "").await), "400 invalid_path");
    assert_eq!(refusal(files.write(&"d/d".repeat(300), "").await), "400 invalid_path");
    assert_eq!(refusal(files.write("a\0b", "").await), "400 invalid_request");
    let part = files.request("PUT", "/run").header("content-range", "bytes 1-1/3").body("x");
    for request in [part, files.request("GET", "/%FF"), files.request("GET", "/run?colour=red")] {
        assert_eq!(Reply::to(request).await.refusal(), (400, "invalid_request"));
    }

    let clone = clone(&files.server.close(&files.project).await);
    assert_eq!(
        clone.bash("ls -A | LC_ALL=C sort | tr '\\n' ,; test -x tool"),
        ".git,a b,empty,run,tool,twin,"
    );
    assert_eq!(clone.read(odd).unwrap(), "one");
    assert_eq!(refusal(files.write("late", "").await), "409 project_not_running");
}

#[tokio::test]
async fn of_racing_writes_with_one_etag_exactly_one_wins() {
    let files = Files::open(&[]).await;
    let mut etag = None::<String>;
    for _ in 0..5 {
        let condition = |how: &mut WriteFile| {
            (how.if_match, how.if_none_match) = (etag.clone(), etag.is_none().then(|| "*".into()));
        };
        let race =
            (0..8).map(async |racer| (racer, files.write_with("f", &racer.to_string(), condition).await));
        let (mut won, lost): (Vec<_>, Vec<_>) =
            join_all(race).await.into_iter().partition(|(_, it)| it.is_ok());
        assert_eq!(won.len(), 1);
        lost.into_iter().for_each(|(_, outcome)| assert_eq!(refusal(outcome), "412 precondition_failed"));
        let (winner, written) = won.remove(0);
        let written = written.unwrap().etag;
        assert_eq!(files.read("f").await.unwrap(), (winner.to_string(), written.clone()));
        etag = Some(written);
    }

    let etag = etag.unwrap();
    let status = async |method, path, header, value: &str| {
        Reply::to(files.request(method, path).header(header, value)).await.status
    };
    assert_eq!(status("GET", "/f", "if-none-match", &format!("\"other\", W/{etag}")).await, 304);
    assert_eq!(status("PUT", "/f", "if-match", &format!("W/{etag}")).await, 412);
    assert_eq!(status("PUT", "/f", "if-match", "unquoted").await, 400);
    assert_eq!(status("PUT", "/absent", "if-match", "*").await, 412);
    files.bash("touch -r f /tmp/then; printf x > f; touch -r /tmp/then f").await;
    assert_eq!(status("GET", "/f", "if-none-match", &etag).await, 200);
    for method in ["GET", "PUT", "DELETE"] {
        assert_eq!(status(method, "/f", "if-match", &etag).await, 412, "{method}");
    }
    assert_eq!(status("DELETE", "/f", "if-match", &files.read("f").await.unwrap().1).await, 204);
}

#[tokio::test]
async fn a_directory_lists_in_pages_and_is_deleted_whole_only_when_asked() {
    let files = Files::open(&[]).await;
    files.bash(r"mkdir -p d/sub; cd d; echo hi > a; ln -s a link; mkfifo pipe; touch $'z\xff' .b").await;
    let entries = files.list("d").await;
    let seen: Vec<_> =
        entries.iter().map(|it| (it.name.as_str(), it.kind, it.size, it.target.as_deref())).collect();
    let expected = [
        (".b", FileKind::File, 0, None),
        ("a", FileKind::File, 3, None),
        ("link", FileKind::Symlink, 0, Some("a")),
        ("pipe", FileKind::Other, 0, None),
        ("sub", FileKind::Directory, 0, None),
        ("z\u{fffd}", FileKind::Other, 0, None),
    ];
    assert_eq!(seen, expected);
    for root in ["", ".", "d/..", "/workspace"] {
        assert!(files.list(root).await.iter().map(|entry| &entry.name).eq([".git", "d"]), "{root}");
    }
    assert_eq!(Reply::to(files.request("GET", "")).await.ok()["items"][1]["name"], "d");
    assert_eq!(Reply::to(files.request("GET", "?cursor=x")).await.status, 400);

    files.server.client.make_directory(&files.project.id, "made/empty").await.unwrap();
    assert_eq!(refusal(files.delete("made", false).await), "409 directory_not_empty");
    files.delete("made/empty", false).await.unwrap();
    assert_eq!(refusal(files.delete("made/empty", false).await), "404 file_not_found");
    for root in [".", "d/..", "/workspace"] {
        assert_eq!(refusal(files.delete(root, true).await), "400 invalid_path");
    }
    files.bash("touch made/kept; ln -s ../made d/out; mkdir -p d/$(printf 'x/%.0s' {1..300}); chmod 555 d/x; chmod 0 d/sub").await;
    files.delete("d", true).await.unwrap();
    assert_eq!(files.bash("ls -A . made").await, ".:\n.git\nmade\n\nmade:\nkept\n");
}

#[tokio::test]
async fn no_file_is_served_as_a_page_and_a_canvas_can_use_the_headers() {
    let origin = "https://canvas.example";
    let files = Files::open(&[("BERTH_CORS_ORIGINS", origin)]).await;
    files.write("page.html", "<script>alert(1)</script>").await.unwrap();
    let reply = Reply::to(files.request("GET", "/page.html").header("origin", origin)).await;
    for (name, value) in [
        ("content-type", "application/octet-stream"),
        ("content-disposition", "attachment"),
        ("x-content-type-options", "nosniff"),
        ("content-security-policy", "sandbox"),
        ("content-length", "25"),
        ("access-control-expose-headers", "etag"),
        ("access-control-expose-headers", "berth-executable"),
    ] {
        assert!(reply.header(name).unwrap().contains(value), "{name}");
    }
    let preflight = files.request("OPTIONS", "/page.html").header("origin", origin);
    let preflight = Reply::to(preflight.header("access-control-request-method", "PUT")).await;
    assert!(preflight.header("access-control-allow-headers").unwrap().contains("if-none-match"));
}
