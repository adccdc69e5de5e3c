//! The import rules: which module may use which, and that no files use each other in a circle.

use super::{imports, repository};

/// Besides these, each may use `pg` and `live`. `cli` and `config` may use all.
const MAY_USE: &[(&str, &[&str])] = &[
    ("live", &[]),
    ("pg", &[]),
    ("sql", &[]),
    ("limits", &[]),
    ("freshness", &[]),
    ("control", &["freshness"]),
    ("catalog", &["sql", "freshness"]),
    ("proxy", &["sql", "limits", "catalog", "freshness"]),
    ("sync", &["sql", "control", "freshness"]),
    ("nodes", &["control", "freshness"]),
    ("replica", &["freshness"]),
    ("admin", &["sql", "limits", "freshness", "control", "catalog", "proxy", "sync"]),
];

const WITHOUT_CIRCLES: &[&str] = &["freshness", "nodes", "proxy", "replica", "sync"];

/// Each uses only those before it.
const SYNC_LAYERS: &[&str] = &[
    "model",
    "pgoutput",
    "spool",
    "schedule",
    "shapes",
    "source",
    "target",
    "inventory",
    "tables",
    "shared",
    "objects",
    "lifecycle",
    "findings",
    "workers",
    "ops",
    "supervisor",
    "engine",
    "",
];

/// The part of a module's path at `depth`.
fn part(module: &str, depth: usize) -> &str {
    module.split('/').nth(depth).unwrap_or_default()
}

#[test]
fn modules_use_only_what_they_may() {
    for (file, used) in imports::read(&repository("src")) {
        let top = part(&file, 0);
        if ["", "main", "cli", "config"].contains(&top) {
            continue;
        }
        let rule = MAY_USE.iter().find(|(name, _)| *name == top);
        let (_, allowed) = rule.unwrap_or_else(|| panic!("add {top} to MAY_USE"));
        for used in used {
            let other = part(&used, 0);
            assert!(
                [top, "pg", "live"].contains(&other) || allowed.contains(&other),
                "{file} uses {used}"
            );
        }
    }
}

#[test]
fn the_layers_of_the_engine_use_only_those_before_them() {
    let layer = |file: &str| {
        let place = SYNC_LAYERS.iter().position(|layer| *layer == part(file, 1));
        (part(file, 0) == "sync").then(|| place.unwrap_or_else(|| panic!("{file} is in no layer")))
    };
    for (file, used) in imports::read(&repository("src")) {
        for used in used.iter().filter(|_| layer(&file).is_some()) {
            assert!(layer(used) <= layer(&file), "{file} uses {used}");
        }
    }
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let graph = imports::read(&repository("src"));
    let mut report = String::new();
    for circle in imports::circles(&graph) {
        for file in circle.iter().filter(|file| WITHOUT_CIRCLES.contains(&part(file, 0))) {
            let used = graph[*file].iter().filter(|used| circle.contains(&used.as_str()));
            report += &format!("{file} uses {:?}\n", Vec::from_iter(used));
        }
    }
    assert!(report.is_empty(), "these are in circles:\n{report}");
}

#[test]
fn a_use_is_seen_through_re_exports_groups_and_macros() {
    let files = [
        ("", "mod a; mod b;"),
        ("a", "mod x; mod y; pub use x::X; pub use y::y;"),
        ("a/x", "use std::fmt; pub struct X; fn f() { m!(crate::b::g()) }"),
        ("a/y", "use super::X; pub fn y(_: X) {}"),
        ("b", "use crate::a::{self, y as z}; pub fn g() { z(a::X) }"),
    ];
    let graph = imports::graph(files.map(|(name, code)| (name.into(), code.into())));
    assert_eq!(Vec::from_iter(&graph["b"]), ["a/x", "a/y"]);
    assert!(graph["a"].is_empty());
    assert_eq!(Vec::from_iter(imports::circles(&graph)), [["a/x", "a/y", "b"]]);
}
