//! `berth shell`, on a real pseudo-terminal.

use berth_harness::{server::Server, wait};
use nix::sys::termios::{LocalFlags, tcgetattr};
use pty_process::{Pts, Pty, Size};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::timeout,
};

use super::agent;
use crate::berth::embedded;

/// A person's terminal, with `berth shell` in it.
struct Window {
    pty: Pty,
    pts: Pts,
    berth: Child,
    seen: String,
}

impl Window {
    fn open(server: &Server, arguments: &[&str]) -> Self {
        let (pty, pts) = pty_process::open().unwrap();
        pty.resize(Size::new(30, 100)).unwrap();
        let command = pty_process::Command::from(Command::from(server.cli()));
        let berth = command.arg("shell").args(arguments).kill_on_drop(true).spawn_borrowed(&pts).unwrap();
        Self { pty, pts, berth, seen: String::new() }
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.pts).unwrap().local_flags.intersects(LocalFlags::ICANON | LocalFlags::ECHO)
    }

    async fn types(&mut self, keys: &str) {
        wait::until("raw mode", async || self.is_raw().then_some(())).await;
        self.pty.write_all(keys.as_bytes()).await.unwrap();
    }

    async fn sees(&mut self, wanted: &str) {
        let mut buffer = [0; 4096];
        while !self.seen.contains(wanted) {
            let read = timeout(wait::DEADLINE, self.pty.read(&mut buffer)).await;
            let length = read.unwrap_or_else(|_| panic!("no {wanted:?} in {:?}", self.seen)).unwrap();
            self.seen += &String::from_utf8_lossy(&buffer[..length]);
        }
    }

    async fn status(mut self) -> Option<i32> {
        let status = timeout(wait::DEADLINE, self.berth.wait()).await.unwrap().unwrap();
        assert!(!self.is_raw());
        status.code()
    }
}

#[tokio::test]
async fn the_shell_follows_its_window_outlasts_the_server_and_gives_its_status() {
    let mut server = embedded(&[]).await;
    server.open("cli").await;
    let mut window = Window::open(&server, &["cli"]);
    window.types("kept=7; stty size\r").await;
    window.sees("30 100").await;
    window.types("until [ \"$(stty size)\" != '30 100' ]; do sleep 0.02; done; stty size\r").await;
    window.pty.resize(Size::new(50, 150)).unwrap();
    window.sees("50 150").await;

    server.kill();
    window.sees("the connection is lost").await;
    window.types("echo $((kept * 6))nd\r").await;
    server.start_again().await;
    window.sees("42nd").await;
    assert_eq!(window.seen.matches("50 150").count(), 1, "{:?}", window.seen);
    window.types("exit $kept\r").await;
    assert_eq!(window.status().await, Some(7));
}

#[tokio::test]
async fn an_agents_shell_can_be_left_and_returned_to() {
    let server = embedded(&[]).await;
    let project = server.open("cli").await;
    let ada = agent(&server, &project, "ada").await;
    let mut window = Window::open(&server, &["cli", "--agent", "ada"]);
    window.types("echo $((6 * 7))nd\r").await;
    window.sees("42nd").await;
    window.types("~.").await;
    let terminal = server.client.terminals(&project.id).await.unwrap().items.remove(0);
    assert_eq!(terminal.agent_id, Some(ada));
    window.sees(&format!("`berth shell cli --attach {}`", terminal.id)).await;
    assert_eq!(window.status().await, Some(0));

    for (arguments, said) in [
        (["cli", "--agent", "bob"], r#"no agent "bob""#),
        (["cli", "--attach", "trm_00000000000000000000"], terminal.id.as_str()),
    ] {
        let mut window = Window::open(&server, &arguments);
        window.sees(said).await;
        assert_eq!(window.status().await, Some(125));
    }
    let piped = server.cli().args(["shell", "cli"]).output().unwrap();
    assert!(
        piped.status.code() == Some(125) && String::from_utf8_lossy(&piped.stderr).contains("berth exec")
    );

    let mut window = Window::open(&server, &["cli", "--attach", terminal.id.as_str()]);
    window.sees("42nd").await;
    berth_harness::process::signal(window.berth.id().unwrap(), nix::sys::signal::Signal::SIGTERM);
    assert_eq!(window.status().await, Some(143));
    assert_eq!(server.client.terminal(&project.id, &terminal.id).await.unwrap().exit_code, None);
}
