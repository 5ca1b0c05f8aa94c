//! Masking credentials in text that is to be shown: those that are known, and what looks like one.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::{Regex, RegexBuilder};

/// What stands in for a credential.
pub const MASK: &str = "[masked]";
/// The shortest known credential that is masked. A shorter one would match too much by chance.
pub const MIN_KNOWN_BYTES: usize = 8;
/// A line of a known credential is masked alone from this length on, since tools indent and number lines.
const MIN_KNOWN_LINE_BYTES: usize = 16;
/// A longer line is searched in pieces of this size, each with a view of the start of the next.
const PIECE_BYTES: usize = 32 << 10;
const OVERLAP_BYTES: usize = 8 << 10;
/// A line with more words is prose, and ends a private key that has no last line.
const MAX_KEY_LINE_WORDS: usize = 4;

/// The end of a name that says that its value is a secret.
const SECRET_NAME: &str = "(?:(?i:secret|token|passw(?:or)?d|passphrase|credentials?|(?:api|private|access)[_-]?key)\
                           |_KEY|_PASS|_PWD|_AUTH)(?:_[A-Za-z0-9_]*)?";

/// Where a pattern has a group, only that is masked. None matches across lines.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        &[
            r"gh[pousr]_[A-Za-z0-9_]{20,}|github_pat_\w{20,}",
            r"\bsk-[\w-]{20,}",
            r"AIza[\w-]{30,}|\bya29\.[\w.-]{20,}",
            r"\bA[KS]IA[A-Z0-9]{16}\b",
            r"\b(?:xox[a-z]|xapp)-[\w-]{10,}",
            r"\bnpm_[A-Za-z0-9]{30,}",
            r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
            r"berth_pt_eyJ[\w.-]{17,}|berth_[a-z]{2}_[A-Za-z0-9]{20}\w*|whsec_[\w+/=]{20,}",
            r"://[^\s/:@]*:([^\s/]+)@",
            r#"(?i:authorization)["']?:[ \t]*["']?(?:(?i:bearer|basic|token)[ \t]+)?([^\s"'$]{8,})"#,
            &format!(r#"{SECRET_NAME}(?:=|":[ \t]*)"([^"\n$][^"\n]*)"#),
            &format!(r#"{SECRET_NAME}=(?:'([^'\n]+)|([^\s"'$=]\S{{3,}}))"#),
        ]
        .join("|"),
    )
});
/// The end of a text that may yet grow into one of the shapes.
static UNFINISHED: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?:\b(?:gh[pousr]_|github_pat_|sk-|AIza|ya29\.|A[KS]IA|xox|xapp-|npm_|eyJ|berth_|whsec_)[\w.+/=-]*|://[^\s/:@]*:[^\s/]*|(?i:authorization)\S?:[^\n]{0,20})\z",
    )
});
static NAME: LazyLock<Regex> = LazyLock::new(|| compile(&format!(r"{SECRET_NAME}\z")));

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is a constant")
}

/// Replaces each of `secrets`, and whatever has the shape of a token or a private key, with [`MASK`].
pub fn redact(text: &str, secrets: &[String]) -> String {
    let mut redactor = Redactor::new(secrets);
    redactor.push(text) + &redactor.finish()
}

/// Whether a variable's name says that its value is a secret.
pub fn names_secret(name: &str) -> bool {
    NAME.is_match(format!("_{}", name.to_ascii_uppercase()).as_bytes())
}

/// [`redact`] for a text that comes in chunks. How it is split makes no difference.
#[derive(Clone, Default)]
pub struct Redactor {
    known: Vec<String>,
    /// From the start of a line or a piece on.
    held: String,
    /// How much of `held` belongs to a credential that began before it.
    covered: usize,
    /// How much of `held` a flush has given out.
    shown: usize,
    /// The last thing given out was a mask.
    masking: bool,
    in_key: bool,
}

impl Redactor {
    pub fn new(secrets: &[String]) -> Self {
        let mut redactor = Self::default();
        redactor.learn(secrets);
        redactor
    }

    /// Masks these too, from now on.
    pub fn learn(&mut self, secrets: &[String]) {
        for secret in secrets.iter().filter(|secret| secret.len() >= MIN_KNOWN_BYTES) {
            let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_KNOWN_LINE_BYTES);
            self.known.extend(lines.map(str::to_owned));
            self.known.push(secret.clone());
            self.known.extend(Some(secret.trim().to_owned()).filter(|it| it.len() >= MIN_KNOWN_BYTES));
            // As a program prints it in JSON.
            let quoted = serde_json::Value::from(secret.as_str()).to_string();
            self.known.push(quoted[1..quoted.len() - 1].to_owned());
        }
        self.known.sort();
        self.known.dedup();
    }

    /// Gives the lines that nothing to come can change.
    pub fn push(&mut self, chunk: &str) -> String {
        self.held += chunk;
        if !chunk.contains('\n') && self.held.len() < PIECE_BYTES + OVERLAP_BYTES {
            return String::new();
        }
        self.release(Some(self.undecided(1)), usize::MAX)
    }

    /// Gives the unfinished line too, short of an end that looks like the start of a credential. If
    /// what it gave does turn out to begin one, the rest is masked.
    pub fn flush(&mut self) -> String {
        let unfinished = UNFINISHED.find(self.held.as_bytes()).map_or(usize::MAX, |found| found.start());
        let limit = self.undecided(3).min(unfinished);
        let mut ahead = self.clone();
        let text = ahead.release(None, limit);
        (self.shown, self.masking) = (self.shown.max(limit), ahead.masking);
        text
    }

    pub fn finish(mut self) -> String {
        self.release(None, usize::MAX)
    }

    /// Where the first `least` or more bytes of a known credential end the text.
    fn undecided(&self, least: usize) -> usize {
        let held = self.held.as_bytes();
        let starts = self.known.iter().filter_map(|secret| {
            let mut starts =
                (held.len() + 1).saturating_sub(secret.len())..(held.len() + 1).saturating_sub(least);
            starts.find(|&start| secret.as_bytes().starts_with(&held[start..]))
        });
        starts.min().unwrap_or(held.len())
    }

    /// Works off the text up to `settled`, or all of it, and gives what of that lies before `limit`.
    fn release(&mut self, settled: Option<usize>, limit: usize) -> String {
        let held = std::mem::take(&mut self.held);
        let (mut text, mut start) = (String::new(), 0);
        while let Some((length, view)) = next_block(&held[start..], settled.map(|settled| settled - start)) {
            let (rest, end) = (&held[start..], start + length);
            let mut places = self.find(rest, length, view);
            places.iter_mut().for_each(|place| *place = start + place.start..start + place.end);
            places.push(start..self.covered.max(start));
            places.sort_by_key(|place| place.start);
            self.covered = places.iter().map(|place| place.end).max().unwrap_or(0);
            let (mut at, stop) = (start.max(self.shown), end.min(limit));
            for place in places.into_iter().chain(Some(end..end)) {
                if at < place.start.min(stop) {
                    text += &held[at..place.start.min(stop)];
                    (at, self.masking) = (place.start.min(stop), false);
                }
                if at < place.end.min(stop) {
                    text += if self.masking { "" } else { MASK };
                    (at, self.masking) = (place.end.min(stop), true);
                }
            }
            start = end;
        }
        self.held = held[start..].to_owned();
        (self.covered, self.shown) = (self.covered.saturating_sub(start), self.shown.saturating_sub(start));
        text
    }

    /// The credentials that begin in the first `length` bytes. Shapes are looked for in the first `view`.
    fn find(&mut self, text: &str, length: usize, view: usize) -> Vec<Range<usize>> {
        let mut places = self.find_keys(&text[..length]);
        for found in SHAPES.captures_iter(&text.as_bytes()[..view]) {
            if found.get(0).is_some_and(|whole| whole.start() < length) {
                places.extend(found.iter().flatten().last().map(|part| part.range()));
            }
        }
        for secret in &self.known {
            let (reach, mut from) = (text.floor_char_boundary(length + secret.len()), 0);
            while let Some(at) = text[from..reach].find(secret).map(|at| from + at).filter(|&at| at < length)
            {
                places.push(at..at + secret.len());
                from = text.ceil_char_boundary(at + 1);
            }
        }
        places
    }

    fn find_keys(&mut self, text: &str) -> Vec<Range<usize>> {
        let (mut places, mut at) = (Vec::new(), 0);
        if !self.in_key && !text.contains("PRIVATE KEY") {
            return places;
        }
        for line in text.split_inclusive('\n') {
            self.in_key &=
                line.split_whitespace().count() <= MAX_KEY_LINE_WORDS || line.contains("-----END ");
            let mut from = 0;
            while let Some(start) =
                if self.in_key { Some(0) } else { key_label(&line[from..], "-----BEGIN ").map(|it| it.start) }
            {
                let start = from + start;
                let end = key_label(&line[start..], "-----END ").map(|label| start + label.end);
                (self.in_key, from) = (end.is_none(), end.unwrap_or(line.len()));
                places.push(at + start..at + from);
                if self.in_key {
                    break;
                }
            }
            at += line.len();
        }
        places
    }
}

/// The length of the whole lines, or the piece of a long one, to work off next, and how much of
/// the text decides on their shapes. Without `settled`, no more text is to come.
fn next_block(text: &str, settled: Option<usize>) -> Option<(usize, usize)> {
    let piece = text.floor_char_boundary(PIECE_BYTES);
    if let Some(newline) = text[..piece.min(settled.unwrap_or(piece))].rfind('\n') {
        return Some((newline + 1, newline + 1));
    }
    let ready = settled.map_or(!text.is_empty(), |settled| settled >= PIECE_BYTES + OVERLAP_BYTES);
    ready.then(|| (piece, text.floor_char_boundary(PIECE_BYTES + OVERLAP_BYTES)))
}

/// Where a line has the first or the last line of a private key.
fn key_label(line: &str, opening: &str) -> Option<Range<usize>> {
    line.match_indices(opening).find_map(|(start, _)| {
        let (name, _) = line[start + opening.len()..].split_once("-----")?;
        (name.len() < 40 && name.contains("PRIVATE KEY"))
            .then(|| start..start + opening.len() + name.len() + 5)
    })
}

#[cfg(test)]
mod tests;
