//! No path leads out of the workspace, and no kind of file holds the daemon up.

use super::*;

#[tokio::test]
async fn neither_dots_nor_symlinks_lead_out_of_the_workspace() {
    let files = Files::open(&[]).await;
    let links = "mkdir d /tmp/out; echo outside > /tmp/out/f; ln -s /tmp/out absolute; ln -s ../../tmp/out d/relative
        ln -s /tmp/out/f last; ln -s last chain; ln -s /tmp/out/new dangling; ln -s /workspace/../tmp/out back";
    files.bash(links).await;
    let through = [
        "../tmp/out/f",
        "d/../../tmp/out/f",
        "/tmp/out/f",
        "..",
        "absolute/f",
        "absolute/new/f",
        "d/relative/f",
        "back/f",
        "/workspace2/f",
    ];
    for path in through.iter().chain(&["last", "chain", "dangling"]) {
        assert_eq!(refusal(files.get(path).await), "400 outside_workspace", "{path}");
        assert_eq!(refusal(files.write(path, "in").await), "400 outside_workspace", "{path}");
    }
    for path in through {
        assert_eq!(refusal(files.delete(path, true).await), "400 outside_workspace", "{path}");
    }
    for link in ["absolute", "last", "dangling"] {
        files.delete(link, true).await.unwrap();
    }
    assert_eq!(files.bash("ls -A /tmp/out; cat /tmp/out/f; ls").await, "f\noutside\nback\nchain\nd\n");
}

#[tokio::test]
async fn a_symlink_that_stays_inside_is_followed_and_a_fifo_or_a_loop_is_refused() {
    let files = Files::open(&[]).await;
    files.bash("mkdir d; ln -s d/f relative; ln -s /workspace/d d/absolute; ln -s loop loop; mkfifo pipe; touch shut; chmod 0 shut").await;
    files.write("relative", "through").await.unwrap();
    assert_eq!(files.read("d/absolute/../d/f").await.unwrap().0, "through");
    assert_eq!(files.bash("readlink relative").await, "d/f\n");

    for (path, expected) in
        [("pipe", "409 not_a_file"), ("pipe/f", "409 not_a_directory"), ("loop", "400 invalid_path")]
    {
        assert_eq!(refusal(files.get(path).await), expected);
        assert_eq!(refusal(files.write(path, "").await), expected);
    }
    assert_eq!(refusal(files.get("shut").await), "409 file_not_permitted");
    files.delete("pipe", false).await.unwrap();
}

#[tokio::test]
async fn a_directory_that_keeps_turning_into_a_symlink_never_redirects_a_call() {
    let files = Files::open(&[]).await;
    let swapping = r#"mkdir /tmp/out real; echo outside > /tmp/out/f; echo inside > real/f; ln -s /tmp/out link
        perl -e 'while (1) { for (qw(real link)) { rename $_, "d"; select undef, undef, undef, 0.0001; rename "d", $_ } }' &"#;
    files.bash(swapping).await;
    for _ in 0..100 {
        if let Ok((text, _)) = files.read("d/f").await {
            assert_eq!(text, "inside\n");
        }
        let _ = files.write_with("d/f", "inside\n", |how| how.if_match = Some("*".into())).await;
    }
    assert_eq!(files.bash("cat /tmp/out/*").await, "outside\n");
}
