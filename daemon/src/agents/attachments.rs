//! Putting a request's attachments where its agent can read them, under names that are safe.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

const MAX_NAME_BYTES: usize = 200;

pub fn place(dir: &Path, files: Vec<(String, Vec<u8>)>) -> io::Result<Vec<PathBuf>> {
    fs::create_dir_all(dir)?;
    let mut paths = Vec::new();
    for (label, content) in files {
        let name = safe_name(&label);
        let (mut path, mut copy) = (dir.join(&name), 1);
        while paths.contains(&path) {
            copy += 1;
            path = dir.join(format!("{copy}-{name}"));
        }
        File::create_new(&path)?.write_all(&content)?;
        paths.push(path);
    }
    Ok(paths)
}

/// One that is neither hidden nor an option, and needs no quotes. A long one keeps its extension.
fn safe_name(label: &str) -> String {
    let last = label.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = last.replace(|c: char| !c.is_alphanumeric() && !".-_".contains(c), "_");
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..];
    match name.trim_start_matches(['.', '-']) {
        "" => "attachment".into(),
        name => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_gets_a_plain_name_of_its_own() {
        let (dir, long) = (tempfile::tempdir().unwrap(), "語".repeat(80) + ".png");
        let labels = ["../../x", "/etc/x", "2-x", "..", "", "-rf $(a)\n\0", "C:\\a\\.env", &long];
        let paths = place(dir.path(), labels.map(|label| (label.to_owned(), Vec::new())).into()).unwrap();
        let cut = "語".repeat(65) + ".png";
        let names = ["x", "2-x", "2-2-x", "attachment", "2-attachment", "rf___a___", "env", &cut];
        assert_eq!(paths, names.map(|name| dir.path().join(name)));
    }
}
