//! The relative links of README.md and docs/ lead to files and headings that exist.

use super::{read, repository};

fn pages() -> Vec<String> {
    let files = std::fs::read_dir(repository("docs")).unwrap();
    let paths = files.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    paths.filter(|path| path.ends_with(".md")).collect()
}

/// A page without its fenced blocks.
fn prose(page: &str) -> String {
    read(page).split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_resolves() {
    let mut broken = Vec::new();
    for page in pages().into_iter().chain(["README.md".to_owned()]) {
        let (text, directory) = (prose(&page), if page == "README.md" { "" } else { "docs/" });
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { format!("{directory}{file}") };
            let has_anchor = || anchor.is_empty() || anchors(&file).iter().any(|it| it == anchor);
            if !(repository(&file).exists() && has_anchor()) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "these lead nowhere: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    let table = readme.split_once("## Documentation").unwrap().1;
    for page in pages() {
        assert!(table.contains(&format!("]({page})")), "README.md lacks {page}");
    }
}
