//! Makes what a forge or git said fit to show to a project's owner.

const MAX_CHARS: usize = 600;
const HIDDEN: &str = "[hidden]";
const TOKEN_PREFIXES: [&str; 6] = ["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"];

/// `text` as one short line, without control characters or anything shaped like a credential.
pub fn excerpt(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut line = String::new();
    let mut before = ["", ""];
    for word in words {
        if !line.is_empty() {
            line.push(' ');
        }
        // As in `Authorization: Basic WORD`.
        if before[0].to_ascii_lowercase().ends_with("authorization:") {
            line.push_str(HIDDEN);
        } else {
            line.push_str(&without_token(&without_userinfo(word)));
        }
        if let Some((end, _)) = line.char_indices().nth(MAX_CHARS) {
            line.truncate(end);
            line.push('…');
            break;
        }
        before = [before[1], word];
    }
    line
}

fn without_userinfo(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    match authority.rfind('@') {
        Some(at) => format!("{scheme}://{HIDDEN}{}", &rest[at..]),
        None => word.to_owned(),
    }
}

fn without_token(word: &str) -> String {
    // No GitHub token is shorter; a file called `ghs_notes.md` keeps its name.
    const SHORTEST: usize = 40;
    match TOKEN_PREFIXES.iter().filter_map(|prefix| word.find(prefix)).min() {
        Some(start) if word.len() - start >= SHORTEST => format!("{}{HIDDEN}", &word[..start]),
        _ => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_control_characters_are_left_out() {
        let token = format!("ghs_12_{}", "aB.c-d_".repeat(70));
        for (text, expected) in [
            ("  two\r\n lines\u{7} ", "two lines"),
            ("to 'https://me:p@ss@host/a@b' failed", "to 'https://[hidden]@host/a@b' failed"),
            ("Authorization: Basic eDp5 sent", "Authorization: Basic [hidden] sent"),
            (&format!("token={token} refused"), "token=[hidden] refused"),
            ("ghs_notes.md", "ghs_notes.md"),
        ] {
            assert_eq!(excerpt(text), expected);
        }
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(excerpt(&"語".repeat(5000)), "語".repeat(MAX_CHARS) + "…");
    }
}
