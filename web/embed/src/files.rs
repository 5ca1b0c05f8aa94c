//! An app's built files.

use std::{env, fs, path::PathBuf};

use axum::{
    body::Bytes,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};

use crate::notice::Notice;

/// A debug build serves the apps from the directory in this variable, so that work on them needs no Cargo.
pub const TEST_DIRECTORY: &str = "BERTH_TEST_WEB_DIR";
pub const PAGE: &str = "index.html";

type Embedded = &'static [(&'static str, &'static [u8])];
/// Each file's name and content, or why there are none.
type Built = Result<Embedded, &'static str>;

include!(concat!(env!("OUT_DIR"), "/apps.rs"));

pub enum Files {
    Embedded(Embedded),
    OnDisk(PathBuf),
}

impl Files {
    pub fn of(app: &str, built: Built) -> Result<Self, Notice> {
        match env::var_os(TEST_DIRECTORY).filter(|_| cfg!(debug_assertions)) {
            Some(directory) => Ok(Self::OnDisk(PathBuf::from(directory).join(app))),
            None => built.map(Self::Embedded).map_err(Notice::NotBuilt),
        }
    }

    pub fn get(&self, name: &str) -> Option<Bytes> {
        match self {
            Self::Embedded(files) => files.iter().find(|(known, _)| *known == name).map(|file| file.1.into()),
            Self::OnDisk(_) if name.split('/').any(|part| part.starts_with('.')) => None,
            Self::OnDisk(directory) => fs::read(directory.join(name)).ok().map(Bytes::from),
        }
    }

    /// Those that keep their names, such as an icon.
    pub fn beside_the_page(&self) -> Vec<String> {
        let names: Vec<String> = match self {
            Self::Embedded(files) => files.iter().map(|(name, _)| (*name).to_owned()).collect(),
            Self::OnDisk(directory) => (fs::read_dir(directory).into_iter().flatten().flatten())
                .filter(|entry| entry.path().is_file())
                .filter_map(|entry| entry.file_name().into_string().ok())
                .collect(),
        };
        names.into_iter().filter(|name| name != PAGE && !name.starts_with(crate::ASSETS)).collect()
    }
}

pub fn answer(name: &str, content: Bytes) -> Response {
    let kind = mime_guess::from_path(name).first_or_octet_stream();
    let charset = if kind.type_() == "text" { "; charset=utf-8" } else { "" };
    ([(CONTENT_TYPE, format!("{kind}{charset}"))], content).into_response()
}
