//! What a project's repository is called, and how it is known to be the project's.

use berth_protocol::ProjectId;

use crate::project::Project;

const LONGEST_SLUG: usize = 60;

/// Made only of what never changes, so that a retry asks for the same repository.
pub fn repository(project: &Project, relocations: i64) -> String {
    let name = name(&project.canvas_id, &project.id);
    if relocations == 0 { name } else { format!("{name}-{}", relocations + 1) }
}

/// The repository's description.
pub fn marker(installation: &str, project: &ProjectId) -> String {
    format!("Berth project {project} of installation {installation}")
}

fn name(canvas_id: &str, project: &ProjectId) -> String {
    let words: Vec<_> =
        canvas_id.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut slug = words.join("-").to_ascii_lowercase();
    slug.truncate(LONGEST_SLUG);
    let slug = Some(slug.trim_end_matches('-')).filter(|slug| !slug.is_empty()).unwrap_or("project");
    format!("{slug}-{}", &project.digits()[..10])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_canvas_id_gives_a_name_that_every_forge_keeps_as_it_is() {
        let check = |canvas_id: &str, slug: &str| {
            assert_eq!(name(canvas_id, &ProjectId::from_bytes([0xab; 10])), format!("{slug}-ababababab"));
        };
        check("My Shop (v2).git", "my-shop-v2-git");
        check("設計図", "project");
        check("../--upload-pack", "upload-pack");
        check(&"ab ".repeat(100), &["ab"; 20].join("-"));
    }
}
