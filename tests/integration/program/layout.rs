//! The import rule: which module may use which.

use std::path::{Path, PathBuf};

use super::repository;

/// Besides these, each may use `pg`. `cli` and `config` may use all.
const MAY_USE: &[(&str, &[&str])] = &[
    ("pg", &[]),
    ("sql", &[]),
    ("freshness", &[]),
    ("control", &["freshness"]),
    ("catalog", &["sql", "freshness"]),
    ("proxy", &["sql", "catalog", "freshness"]),
    ("sync", &["control", "freshness"]),
    ("follow", &["control", "freshness"]),
    ("admin", &["follow", "sql", "freshness", "control", "catalog", "proxy", "sync"]),
];

pub fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    (paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] }))
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .collect()
}

/// The modules that `code` names after `crate::`, also in `crate::{a, b::c}`.
fn modules_used(code: &str) -> Vec<String> {
    let code = code.lines().filter(|line| !line.trim().starts_with("//")).collect::<String>();
    let first_word = |path: &str| {
        path.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>()
    };
    let heads = |path: &str| match path.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').map(first_word).collect(),
        None => vec![first_word(path)],
    };
    code.split("crate::").skip(1).flat_map(heads).collect()
}

#[test]
fn modules_use_only_what_they_may() {
    assert_eq!(
        modules_used("use crate::{sync, proxy::X}; crate::pg::f()"),
        ["sync", "proxy", "pg"]
    );
    let directories = std::fs::read_dir(repository("src")).unwrap().map(|entry| entry.unwrap());
    let modules: Vec<String> = (directories.filter(|entry| entry.path().is_dir()))
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    for module in modules.iter().filter(|module| !["cli", "config"].contains(&module.as_str())) {
        let rule = MAY_USE.iter().find(|(name, _)| name == module);
        let (_, allowed) = rule.unwrap_or_else(|| panic!("add {module} to MAY_USE"));
        for file in rust_files(&repository("src").join(module)) {
            for used in modules_used(&std::fs::read_to_string(&file).unwrap()) {
                let fine = used == "pg" || used == *module || allowed.contains(&used.as_str());
                assert!(fine || !modules.contains(&used), "{} uses {used}", file.display());
            }
        }
    }
}
