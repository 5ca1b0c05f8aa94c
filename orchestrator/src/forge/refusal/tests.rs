//! Refusals as git and the forges word them, and what each is taken to mean.

use super::*;

#[track_caller]
fn check(trouble: Trouble, outputs: &[&str]) {
    for output in outputs {
        assert_eq!(classify(output).trouble, trouble, "{output}");
    }
}

#[track_caller]
fn check_paths(output: &str, paths: &[&str]) {
    let error = classify(output);
    assert!(error.trouble == Trouble::ContentRefused && error.paths == paths, "{error:?}");
}

const LARGE: &str = "\
remote: warning: File big.bin is 60.00 MB; this is larger than GitHub's recommended maximum file size of 50.00 MB
remote: warning: GH001: Large files detected. You may want to try Git Large File Storage - https://git-lfs.github.com.
";

#[test]
fn huge_files_are_named_and_merely_large_ones_are_not() {
    let refusal = "\
remote: error: File data/a is b.bin is 656.59 MB; this exceeds GitHub's file size limit of 100.00 MB        \r
remote: error: File 0123456789abcdef0123456789abcdef01234567 is 101.00 MB; this exceeds GitHub's file size limit of 100.00 MB
remote: error: File Repository not found is 101.00 MB; this exceeds GitHub's file size limit of 100.00 MB
remote: error: GH001: Large files detected. You may want to try Git Large File Storage - https://git-lfs.github.com.
To https://github.com/acme/demo.git
!\trefs/heads/main:refs/heads/main\t[remote rejected] (pre-receive hook declined)
Done";
    check_paths(&format!("{LARGE}{refusal}"), &["Repository not found", "data/a is b.bin"]);
    check(Trouble::Unavailable, &[&format!("{LARGE}fatal: the remote end hung up unexpectedly")]);
}

#[test]
fn each_file_with_a_secret_is_named_once() {
    let refusal = "\
remote: error: GH013: Repository rule violations found for refs/heads/main.
remote:
remote: - GITHUB PUSH PROTECTION
remote:   —————————————————————————————————————————
remote:     - Push cannot contain secrets
remote:        locations:
remote:          - commit: 8728dbe67
remote:            path: src/a:b.env:34        
remote:          - commit: 03d69e5d3
remote:            path: src/a:b.env:35
remote:          - commit: 03d69e5d3
remote:            path: key.pem:1
remote:        https://github.com/acme/demo/security/secret-scanning/unblock-secret/2abc
!\trefs/heads/main:refs/heads/main\t[remote rejected] (push declined due to repository rule violations)";
    check_paths(refusal, &["key.pem", "src/a:b.env"]);
    assert!(classify(refusal).detail.contains("unblock-secret/2abc"));
}

#[test]
fn a_refused_workflow_or_submodule_list_is_named() {
    for who_and_what in [
        "a GitHub App to create or update workflow `.github/workflows/x.yml` without `workflows` permission",
        "a Personal Access Token to create or update workflow `.github/workflows/x.yml` without `workflow` scope",
    ] {
        let refusal =
            format!("!\tHEAD:refs/heads/side\t[remote rejected] (refusing to allow {who_and_what})");
        check_paths(&refusal, &[".github/workflows/x.yml"]);
    }
    check_paths(
        "remote: error: object 1a2b: gitmodulesUrl: disallowed submodule url: -x\n\
         remote: fatal: fsck error in pack objects",
        &[".gitmodules"],
    );
}

#[test]
fn other_refusals_of_content_name_no_file() {
    for output in [
        "remote: fatal: pack exceeds maximum allowed size (2.00 GiB)\nfatal: the remote end hung up unexpectedly",
        "error: RPC failed; HTTP 413 curl 22 The requested URL returned error: 413",
        "remote: error: GH007: Your push would publish a private email address.",
        "!\tmain:refs/heads/main\t[remote rejected] (push declined due to email privacy restrictions)",
        "remote: error: GH008: Your push referenced at least 3 unknown Git LFS objects:",
        "remote: error: GH013: Repository rule violations found for refs/heads/a.\nremote: - File path is restricted",
        "remote: error: object 1a2b: missingEmail: invalid author/committer line - missing email",
        "!\tmain:refs/heads/main\t[remote rejected] (shallow update not allowed)",
    ] {
        check_paths(output, &[]);
    }
}

#[test]
fn a_refusal_because_of_the_ref_is_protected() {
    check(
        Trouble::Protected,
        &[
            "remote: error: GH002: Sorry, branch or tag names consisting of 40 hex characters are not allowed.",
            "remote: error: GH003: Sorry, force-pushing to main is not allowed.",
            "remote: error: GH005: Sorry, refs longer than 255 bytes are not allowed.",
            "remote: error: GH006: Protected branch update failed for refs/heads/main.",
            "!\tmain:refs/heads/main\t[remote rejected] (protected branch hook declined)",
            "remote: error: GH013: Repository rule violations found for refs/heads/main.",
            "!\tmain:refs/heads/main\t[remote rejected] (push declined due to repository rule violations)",
            "!\tmain:refs/pull/1/head\t[remote rejected] (deny updating a hidden ref)",
            "!\tmain:refs/stash\t[remote rejected] (funny refname)",
            "remote: error: cannot lock ref 'refs/heads/a/b': 'refs/heads/a' exists; cannot create 'refs/heads/a/b'",
            "!\tmain:refs/heads/main\t[rejected] (fetch first)",
            "!\tmain:refs/heads/main\t[rejected] (stale info)",
            "!\tmain:refs/heads/main\t[remote rejected] (non-fast-forward)",
            "!\t:refs/heads/side\t[remote rejected] (deletion prohibited)",
            "remote: Gitea: Not allowed to push to protected branch main",
            "remote: error: branch main is protected from force push",
            "remote: error: branch main is protected from changing file file size.txt",
        ],
    );
}

#[test]
fn the_text_counts_for_more_than_the_status() {
    let with_403 = |text| {
        format!(
            "remote: {text}\nfatal: unable to access 'https://h/a/b.git/': The requested URL returned error: 403"
        )
    };
    check(Trouble::Archived, &[&with_403("This repository was archived so it is read-only.")]);
    check(
        Trouble::Archived,
        &[&with_403("This repo is archived. You can view files and clone it, but cannot push.")],
    );
    check(Trouble::RateLimited, &[&with_403("You have exceeded a secondary rate limit.")]);
    check(Trouble::Forbidden, &[&with_403("Permission to a/b.git denied to octocat."), &with_403("")]);
}

#[test]
fn credentials_and_absent_repositories_are_told_apart() {
    check(
        Trouble::Unauthorized,
        &[
            "remote: Invalid username or token. Password authentication is not supported for Git operations.",
            "fatal: Authentication failed for 'https://h/a/b.git/'",
            "fatal: could not read Username for 'https://h': terminal prompts disabled",
        ],
    );
    check(
        Trouble::Missing,
        &[
            "remote: Repository not found.",
            "remote: Not found.\nfatal: repository 'https://h/a/b.git/' not found",
            "fatal: '/srv/b.git' does not appear to be a git repository",
        ],
    );
    check(Trouble::Forbidden, &["fatal: detected dubious ownership in repository at '/srv/b.git'"]);
    assert!(classify("error: RPC failed; HTTP 429 curl 22").retry_after.is_some());
}

#[test]
fn what_may_pass_or_is_not_understood_is_unavailable() {
    check(
        Trouble::Unavailable,
        &[
            "",
            "!\tmain:refs/heads/main\t[remote rejected] (Unable to determine if workflow can be created or updated \
             due to timeout; `workflows` scope may be required.)",
            "fatal: the remote end hung up unexpectedly",
            "fatal: unable to access 'https://h/a/b.git/': Could not resolve host: h",
            "fatal: unable to access 'https://h/a/b.git/': Failed to connect to h port 443 after 0 ms",
            "fatal: unable to access 'https://h/a/b.git/': server certificate verification failed.",
            "fatal: unable to access 'https://h/a/b.git/': CONNECT tunnel failed, response 403",
            "fatal: unable to access 'https://h/a/b.git/': The requested URL returned error: 503",
            "error: RPC failed; curl 28 Operation too slow. Less than 1000 bytes/sec transferred",
            "remote: error: cannot lock ref 'refs/heads/GH001': is at 1a2b but expected 3c4d",
            "remote: fatal: write error: No space left on device",
            "remote: Gitea: Internal Server Error\n!\tmain:refs/heads/main\t[remote rejected] (pre-receive hook declined)",
        ],
    );
}

#[test]
fn the_detail_starts_at_the_cause_and_everything_is_bounded() {
    let chatter = "remote: Checking something else\n".repeat(1000);
    let files: String = (0..5000)
        .map(|n| format!("remote: error: File {n}.bin is 101.00 MB; this exceeds GitHub's file size limit of 100.00 MB\n"))
        .collect();
    let error = classify(&(chatter + &files));
    assert!(error.detail.contains("Git said: error: File 0.bin") && error.detail.len() < 1000, "{error}");
    assert_eq!(error.paths.len(), MAX_PATHS);
}
