//! Settings that are malformed, and where a token may be sent.

use std::{env, time::Duration};

use berth_orchestrator::{
    config::{ForgeSettings, GitHubAuth, GitHubForge, GiteaForge},
    forge::{self, Repository, Trouble},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::Command,
};

/// Nothing is sent to it.
const UNUSED: &str = "https://forge.invalid";

fn both(url: &str, token: &str, organisation: Option<&str>) -> [ForgeSettings; 2] {
    let organisation = organisation.map(str::to_owned);
    let github = GitHubForge {
        url: url.parse().unwrap(),
        auth: GitHubAuth::Token(token.into()),
        organisation: organisation.clone(),
        actions: false,
    };
    let gitea = GiteaForge { url: url.parse().unwrap(), token: token.into(), organisation, actions: false };
    [ForgeSettings::GitHub(github), ForgeSettings::Gitea(gitea)]
}

fn refusal(settings: &ForgeSettings) -> String {
    format!("{:#}", forge::connect(settings).err().expect("the settings are refused"))
}

#[tokio::test]
async fn a_malformed_setting_is_named_and_no_secret_is_quoted() {
    for (url, token, organisation, variable) in [
        (UNUSED, "", None, "BERTH_FORGE_TOKEN"),
        (UNUSED, "s3cret\nmore", None, "BERTH_FORGE_TOKEN"),
        (UNUSED, "Bearer s3cret", None, "BERTH_FORGE_TOKEN"),
        (UNUSED, "s3cret\u{200b}", None, "BERTH_FORGE_TOKEN"),
        (UNUSED, &"s3cret".repeat(1000), None, "BERTH_FORGE_TOKEN"),
        (UNUSED, "s3cret", Some("a/b"), "BERTH_FORGE_ORG"),
        (UNUSED, "s3cret", Some(".."), "BERTH_FORGE_ORG"),
        ("ftp://forge.invalid", "s3cret", None, "BERTH_FORGE_URL"),
        ("https://me:s3cret@forge.invalid", "s3cret", None, "BERTH_FORGE_URL"),
        ("https://forge.invalid/?token=s3cret", "s3cret", None, "BERTH_FORGE_URL"),
    ] {
        for settings in both(url, token, organisation) {
            let message = refusal(&settings);
            assert!(message.contains(variable) && !message.contains("s3cret"), "{message}");
        }
    }
}

#[tokio::test]
async fn an_app_needs_a_private_key_and_an_organisation() {
    let key = berth_harness::github::GitHub::start().app_key();
    let app = |key: &str, organisation: Option<&str>| {
        ForgeSettings::GitHub(GitHubForge {
            url: UNUSED.parse().unwrap(),
            auth: GitHubAuth::App { id: 1, key: key.into() },
            organisation: organisation.map(str::to_owned),
            actions: false,
        })
    };
    let hollow = "-----BEGIN RSA PRIVATE KEY-----\nMAMCAQA=\n-----END RSA PRIVATE KEY-----\n";
    for key in ["", "/etc/app.pem", &key[..900], hollow] {
        assert!(refusal(&app(key, Some("acme"))).contains("BERTH_FORGE_APP_KEY"));
    }
    assert!(refusal(&app(&key, None)).contains("BERTH_FORGE_ORG"));
    for key in [key.replace('\n', "\\n"), key.replace('\n', "\r\n")] {
        assert!(forge::connect(&app(&key, Some("acme"))).is_ok());
    }
}

#[tokio::test]
async fn a_token_that_the_api_gets_over_https_is_not_given_to_git_for_http() {
    let repository = |scheme: &str| Repository {
        id: "1".into(),
        full_name: "acme/demo".into(),
        url: String::new(),
        clone_url: format!("{scheme}://forge.invalid/acme/demo.git"),
        private: true,
        archived: false,
    };
    for settings in both(UNUSED, "s3cret", None) {
        let forge = forge::connect(&settings).unwrap();
        assert!(forge.credential(&repository("https")).await.unwrap().is_some());
        let error = forge.credential(&repository("http")).await.unwrap_err();
        assert!(error.trouble == Trouble::Forbidden && error.detail.contains("clear text"), "{error}");
    }
}

/// The environment belongs to the whole process, so this test runs itself again as a child.
#[tokio::test]
async fn requests_go_through_the_proxy_that_the_environment_names() {
    const CHILD: &str = "BERTH_TEST_PROXIED_FORGE";
    if let Ok(url) = env::var(CHILD) {
        for settings in both(&url, "s3cret", None) {
            let error = forge::connect(&settings).unwrap().check().await.unwrap_err();
            assert_eq!(error.trouble, Trouble::Unavailable);
        }
        return;
    }
    let (proxy, forge) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let forge = forge.local_addr().unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .arg("requests_go_through_the_proxy_that_the_environment_names")
        .env(CHILD, format!("https://{forge}"))
        .env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()))
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
        .kill_on_drop(true)
        .output();
    let proxying = async {
        for _each_forge in 0..2 {
            let mut lines = BufReader::new(proxy.accept().await.unwrap().0).lines();
            assert_eq!(lines.next_line().await.unwrap().unwrap(), format!("CONNECT {forge} HTTP/1.1"));
        }
    };
    let (output, proxied) = tokio::join!(child, tokio::time::timeout(Duration::from_secs(60), proxying));
    assert!(output.as_ref().unwrap().status.success() && proxied.is_ok(), "{output:?}");
}
