//! Which file of `src/` uses which. A name counts for the file that defines it, past re-exports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// Modules go by their paths, such as `sync/spool`. The crate's root is the empty one.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Module {
    imports: BTreeMap<String, Vec<String>>,
    paths: Vec<Vec<String>>,
}

pub fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    (paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] }))
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .collect()
}

/// Unit tests are left out.
pub fn read(src: &Path) -> Graph {
    let file = |path: PathBuf| {
        let name = path.strip_prefix(src).unwrap().with_extension("");
        let name = name.to_str().unwrap().trim_end_matches("/mod").to_owned();
        (if name == "lib" { String::new() } else { name }, std::fs::read_to_string(path).unwrap())
    };
    let files = rust_files(src).into_iter().map(file);
    graph(files.filter(|(name, _)| !name.split('/').any(|part| part == "tests")))
}

pub fn graph(files: impl IntoIterator<Item = (String, String)>) -> Graph {
    let modules = BTreeMap::from_iter(files.into_iter().map(|(name, code)| (name, parse(&code))));
    let uses = |(name, module): (&String, &Module)| {
        let used = module.paths.iter().filter_map(|path| resolve(&modules, name, path));
        (name.clone(), used.filter(|used| used != name).collect())
    };
    modules.iter().map(uses).collect()
}

/// The groups of files in which each uses all the others, directly or not.
pub fn circles(graph: &Graph) -> BTreeSet<Vec<&str>> {
    let reach = |start: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(&graph[start]));
        while let Some(name) = next.pop() {
            next.extend(graph[name].iter().filter(|_| !seen.contains(name)));
            seen.insert(name);
        }
        seen
    };
    let reached = BTreeMap::from_iter(graph.keys().map(|name| (name, reach(name))));
    let circle =
        |name| reached[name].iter().filter(|other| reached[*other].contains(name)).collect();
    let all = graph.keys().map(circle).filter(|circle: &Vec<_>| !circle.is_empty());
    all.map(|circle| circle.into_iter().map(|name| name.as_str()).collect()).collect()
}

fn parse(code: &str) -> Module {
    let mut module = Module::default();
    for item in syn::parse_file(code).unwrap().items {
        match item {
            Item::Mod(_) => {}
            Item::Use(import) => {
                for (name, path) in flatten(&import.tree, Vec::new()) {
                    let is_private = matches!(import.vis, Visibility::Inherited);
                    module.paths.extend(is_private.then(|| path.clone()));
                    module.imports.insert(name, path);
                }
            }
            item => collect_paths(item.to_token_stream(), &mut module.paths),
        }
    }
    module
}

fn flatten(tree: &UseTree, prefix: Vec<String>) -> Vec<(String, Vec<String>)> {
    let with = |ident: &syn::Ident| [prefix.clone(), vec![ident.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, with(&path.ident)),
        UseTree::Name(it) if it.ident == "self" => vec![(prefix.last().unwrap().clone(), prefix)],
        UseTree::Name(it) => vec![(it.ident.to_string(), with(&it.ident))],
        UseTree::Rename(it) => vec![(it.rename.to_string(), with(&it.ident))],
        UseTree::Group(it) => it.items.iter().flat_map(|it| flatten(it, prefix.clone())).collect(),
        UseTree::Glob(_) => vec![("*".into(), [prefix, vec!["*".into()]].concat())],
    }
}

/// By tokens, so that it also finds those in macros.
fn collect_paths(tokens: TokenStream, paths: &mut Vec<Vec<String>>) {
    let mut colons = 0;
    for token in tokens {
        match &token {
            TokenTree::Ident(name) if colons == 2 => {
                paths.last_mut().unwrap().push(name.to_string())
            }
            TokenTree::Ident(name) => paths.push(vec![name.to_string()]),
            TokenTree::Group(group) => collect_paths(group.stream(), paths),
            _ => {}
        }
        colons = if token.to_string() == ":" { colons + 1 } else { 0 };
    }
}

/// The module that defines what `path` names in module `at`. For another crate's item, that is the
/// module which imports it.
fn resolve(modules: &BTreeMap<String, Module>, at: &str, path: &[String]) -> Option<String> {
    let (first, rest) = path.split_first()?;
    let child = format!("{at}/{first}").trim_start_matches('/').to_owned();
    match (first.as_str(), modules.get(at)?.imports.get(first)) {
        ("crate", _) => resolve(modules, "", rest),
        ("self", _) => resolve(modules, at, rest),
        ("super", _) => resolve(modules, at.rsplit_once('/').map_or("", |(up, _)| up), rest),
        (_, import) if modules.contains_key(&child) && (import.is_none() || !rest.is_empty()) => {
            resolve(modules, &child, rest)
        }
        (_, Some(import)) if import[0] != *first || modules.contains_key(&child) => {
            resolve(modules, at, &[import, rest].concat())
        }
        _ => Some(at.to_owned()),
    }
}
