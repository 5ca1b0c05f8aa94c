use super::*;

/// Put together here, so that no scanner takes this file for a leak.
fn tokens() -> Vec<String> {
    let body = "Zq7Xw2Lm9Rt4Vb6Nc8Kd1Fg3Hj5Ps0Ya2Ue4";
    let prefixes = [
        "ghp_",
        "ghs_",
        "github_pat_",
        "sk-ant-api03-",
        "sk-proj-",
        "AIza",
        "ya29.",
        "xoxb-",
        "npm_",
        "whsec_",
    ];
    let mut tokens: Vec<_> = prefixes.iter().map(|prefix| format!("{prefix}{body}")).collect();
    tokens.push(format!("berth_ok_{body}"));
    tokens.push(format!("berth_pt_eyJ{body}.eyJ{body}.{body}-_{body}"));
    tokens.push(format!("AKIA{}", body[..16].to_uppercase()));
    tokens.push(format!("eyJ{body}.eyJ{body}.{body}"));
    tokens.push(key("\n"));
    tokens.push(key("\\n"));
    tokens
}

fn key(newline: &str) -> String {
    let label = |which| format!("-----{which} OPENSSH PRIVATE KEY-----");
    [&label("BEGIN"), "b3BlbnNzaC1rZXk", "Zq7X==", &label("END")].join(newline)
}

fn known() -> Vec<String> {
    [
        "hunter2!",
        "two\nshort\nlines",
        "a first line of some length\nand a second, as long",
        "pä\"ss語wörd",
        "abababab",
    ]
    .map(str::to_owned)
    .into()
}

#[test]
fn tokens_and_known_credentials_are_masked() {
    for secret in tokens().into_iter().chain(known()) {
        assert_eq!(redact(&format!("é ({secret}) b\nc"), &known()), "é ([masked]) b\nc", "{secret}");
    }
}

#[test]
fn only_the_secret_part_is_masked() {
    for (text, expected) in [
        ("postgres://me:p@ss@db:5432/x", "postgres://me:[masked]@db:5432/x"),
        ("-H 'Authorization: Bearer abcdefgh1' x", "-H 'Authorization: Bearer [masked]' x"),
        ("DB_PASSWORD=swordfish PORT=80", "DB_PASSWORD=[masked] PORT=80"),
        ("SECRET_KEY_BASE=\"a b\" x", "SECRET_KEY_BASE=\"[masked]\" x"),
        ("--token='a b'", "--token='[masked]'"),
        (r#"{"apiKey": "abc", "n": "1"}"#, r#"{"apiKey": "[masked]", "n": "1"}"#),
        ("  2 and a second, as long\r\n", "  2 [masked]\r\n"),
        (r#""two\nshort\nlines""#, r#""[masked]""#),
        ("ababababab.", "[masked]."),
        ("-----BEGIN PRIVATE KEY-----\nMIIE\nand so it goes on here", "[masked]and so it goes on here"),
    ] {
        assert_eq!(redact(text, &known()), expected);
        assert_eq!(redact(expected, &known()), expected);
    }
}

#[test]
fn ordinary_text_is_left_alone() {
    for text in [
        "",
        "max_tokens=4096 tokenizer=simple if token==other; TOKEN=$OTHER let token = next();",
        "http://localhost:3000/a@b task-management-system-overview berth_open_duration_seconds",
        "-----BEGIN CERTIFICATE-----\nMIIE\nshort 13fd7dc13fd7dc13fd7dc13fd7dc13fd7dc13fd7\n",
    ] {
        assert_eq!(redact(text, &["short".into()]), text);
    }
}

#[test]
fn a_name_says_whether_its_value_is_secret() {
    for name in ["GITHUB_TOKEN", "db_password", "STRIPE_KEY", "KEY", "AWS_SECRET_ACCESS_KEY", "SECRET_1"] {
        assert!(names_secret(name), "{name}");
    }
    for name in ["PATH", "NODE_ENV", "MAX_TOKENS", "KEYBOARD", "GIT_AUTHOR_NAME", "MONKEY"] {
        assert!(!names_secret(name), "{name}");
    }
}

fn chunks<'a>(mut text: &'a str, random: &mut fastrand::Rng, longest: usize) -> Vec<&'a str> {
    let mut chunks = Vec::new();
    while !text.is_empty() {
        let (chunk, rest) = text.split_at(text.ceil_char_boundary(random.usize(1..=longest)));
        chunks.push(chunk);
        text = rest;
    }
    chunks
}

#[test]
fn the_result_is_the_same_however_the_text_is_split() {
    let filler = [
        "\n",
        " ",
        "語",
        "ab",
        "two\n",
        "TOKEN=",
        "\"",
        "://a:",
        "@",
        "-----BEGIN PRIVATE KEY-----",
        "a b c d e",
    ];
    let parts =
        [tokens(), known(), filler.map(str::to_owned).into(), filler.map(str::to_owned).into()].concat();
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut some = |count| (0..count).map(|_| &*parts[random.usize(..parts.len())]).collect::<String>();
        let long = seed % 20 == 0;
        let padding = if long { ".".repeat(PIECE_BYTES - seed as usize / 4) } else { String::new() };
        let text = [some(8), "\n".into(), padding.clone(), some(12), padding, some(4)].concat();
        let mut redactor = Redactor::new(&known());
        let chunks = chunks(&text, &mut random, if long { 3000 } else { 12 });
        let streamed: String = chunks.into_iter().map(|chunk| redactor.push(chunk)).collect();
        assert!(streamed + &redactor.finish() == redact(&text, &known()), "seed {seed}");
    }
}

#[test]
fn a_token_is_masked_across_the_pieces_of_a_long_line() {
    for secret in [&tokens()[0], &known()[0]] {
        for before in (PIECE_BYTES - 45..PIECE_BYTES + 2).step_by(3) {
            let around =
                |middle: &str| format!("{}{middle}{}", " ".repeat(before), " ".repeat(OVERLAP_BYTES));
            assert!(redact(&around(secret), &known()) == around(MASK), "{before}");
        }
    }
}

#[test]
fn a_flush_gives_ordinary_words_at_once_and_no_more_of_a_credential_than_its_prefix() {
    let mut redactor = Redactor::new(&known());
    assert_eq!(redactor.push("Let me look.") + &redactor.flush(), "Let me look.");
    assert_eq!(redactor.push(" Done.\n") + &redactor.finish(), " Done.\n");
    for secret in tokens().into_iter().filter(|token| !token.starts_with('-')).chain(known()) {
        let mut redactor = Redactor::new(&known());
        let text = format!("is {secret} ok");
        let shown: String = text.chars().map(|c| redactor.push(&c.to_string()) + &redactor.flush()).collect();
        let shown = shown + &redactor.finish();
        let prefix = shown.strip_prefix("is ").and_then(|rest| rest.strip_suffix("[masked] ok"));
        assert!(prefix.is_some_and(|it| it.len() <= 2 || !it.contains('Z') && it.len() <= 10), "{shown}");
    }
}
