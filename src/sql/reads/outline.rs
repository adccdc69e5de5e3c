//! Reduces a statement to its clauses, for when sqlparser cannot read it as written.
//!
//! What sqlparser lacks is mostly in expressions, and an expression matters only for its subqueries.
//! The outline keeps the WITH lists, the tables and the nesting of queries, and drops the rest. If
//! it loses a table, the comparison with the scan fails.

use sqlparser::tokenizer::Token;

use super::parse::Tokens;
use super::scan::BARE_FUNCTIONS;
use super::tree::{Node, is_comparison};

const SET_OPERATORS: [&str; 3] = ["union", "intersect", "except"];
const AFTER_FROM: [&str; 9] =
    ["where", "group", "having", "window", "order", "limit", "offset", "fetch", "returning"];
/// sqlparser nests each branch of a UNION in the next, and frees them by recursion.
const MAX_BRANCHES: usize = 1000;

pub fn of(query: &[Node]) -> Option<Tokens> {
    let mut outline = Outline { out: Tokens::default(), branches: 0 };
    outline.statement(query)?;
    Some(outline.out)
}

struct Outline {
    out: Tokens,
    branches: usize,
}

impl Outline {
    fn statement(&mut self, nodes: &[Node]) -> Option<()> {
        let nodes = if nodes.first()?.is("with") { self.with_list(&nodes[1..])? } else { nodes };
        let (verb, rest) = nodes.split_first()?;
        match verb.keyword() {
            Some("insert") => self.insert(rest.get(1..)?),
            Some("update") => self.update(rest),
            // As far as tables go, MERGE INTO … USING is the same as DELETE FROM … USING.
            Some("delete" | "merge") => self.delete(rest.get(1..)?),
            _ => self.branches(nodes),
        }
    }

    /// Returns what comes after the list.
    fn with_list<'a>(&mut self, mut nodes: &'a [Node]) -> Option<&'a [Node]> {
        self.out.keywords("WITH");
        if let [recursive, Node::Path(_), ..] = nodes
            && recursive.is("recursive")
            && !nodes[1].is("as")
        {
            self.out.keywords("RECURSIVE");
            nodes = &nodes[1..];
        }
        loop {
            let Node::Path(name) = nodes.first()? else { return None };
            let (_, definition) = split(nodes, |node| node.is("as"));
            let (_, body) = split(definition, |node| node.inside().is_some());
            self.out.name(name);
            self.out.keywords("AS");
            self.subquery(body.first()?.inside()?)?;
            nodes = &body[1..];
            for (clause, last_word) in [("search", "set"), ("cycle", "using")] {
                if nodes.first()?.is(clause) {
                    nodes = split(nodes, |node| node.is(last_word)).1.get(2..)?;
                }
            }
            if !nodes.first()?.is_comma() {
                return Some(nodes);
            }
            self.out.push(Token::Comma);
            nodes = &nodes[1..];
        }
    }

    fn branches(&mut self, nodes: &[Node]) -> Option<()> {
        for (index, mut branch) in nodes.split(|node| node.is_any(&SET_OPERATORS)).enumerate() {
            if index > 0 {
                self.branches += 1;
                self.out.keywords("UNION");
                branch = skip(branch, &["all", "distinct"]);
            }
            (self.branches <= MAX_BRANCHES).then(|| self.branch(branch))??;
        }
        Some(())
    }

    fn branch(&mut self, nodes: &[Node]) -> Option<()> {
        let (first, rest) = nodes.split_first()?;
        self.out.keywords("SELECT");
        match first.keyword() {
            Some("select" | "values") => {
                let (columns, from) = split_at_from(rest);
                self.expressions(columns)?;
                self.sources("FROM", from)
            }
            Some("table") => {
                self.out.number();
                self.sources("FROM", nodes)
            }
            _ => {
                self.subquery(first.inside()?)?;
                self.out.push(Token::Comma);
                self.expressions(rest)
            }
        }
    }

    fn insert(&mut self, nodes: &[Node]) -> Option<()> {
        self.out.keywords("INSERT INTO");
        let rest = self.target(nodes)?;
        let starts_rows = |node: &Node| {
            node.is_any(&["select", "with", "values", "table"])
                || node.inside().is_some_and(is_query)
        };
        let (_, rows) = split(rest, starts_rows);
        let conflict = rows.windows(2).position(|pair| pair[0].is("on") && pair[1].is("conflict"));
        let end = conflict.unwrap_or_else(|| split(rows, |node| node.is("returning")).0.len());
        self.statement(&rows[..end])?;
        self.out.keywords("RETURNING");
        self.expressions(&rows[end..])
    }

    fn update(&mut self, nodes: &[Node]) -> Option<()> {
        self.out.keywords("UPDATE");
        let (assignments, from) = split_at_from(self.target(nodes)?);
        self.out.keywords("SET c");
        self.out.push(Token::Eq);
        self.expressions(assignments)?;
        self.sources("FROM", from)
    }

    fn delete(&mut self, nodes: &[Node]) -> Option<()> {
        self.out.keywords("DELETE FROM");
        let (alias, using) = split(self.target(nodes)?, |node| node.is("using"));
        self.sources("USING", using)?;
        self.out.keywords("RETURNING");
        self.expressions(alias)
    }

    /// Writes the table that a statement changes, and returns what comes after it.
    fn target<'a>(&mut self, nodes: &'a [Node]) -> Option<&'a [Node]> {
        let (first, rest) = skip(nodes, &["only"]).split_first()?;
        let Node::Path(path) = first.inside().map_or(Some(first), <[Node]>::first)? else {
            return None;
        };
        self.out.name(path);
        Some(rest)
    }

    /// Writes the FROM list after `nodes[0]`, and then all later clauses as a WHERE.
    fn sources(&mut self, keyword: &str, nodes: &[Node]) -> Option<()> {
        let Some((_, nodes)) = nodes.split_first() else { return Some(()) };
        let ends_list = |at: usize| {
            let previous_is = |word| at > 0 && nodes[at - 1].is(word);
            (nodes[at].is_any(&AFTER_FROM) && !previous_is("within"))
                || (nodes[at].is("for") && !previous_is("collation"))
                || (nodes[at].is("matched") && (previous_is("when") || previous_is("not")))
        };
        let (list, clauses) =
            nodes.split_at((0..nodes.len()).find(|&at| ends_list(at)).unwrap_or(nodes.len()));
        self.out.keywords(keyword);
        self.source_list(list)?;
        self.out.keywords("WHERE");
        self.expressions(clauses)
    }

    /// Joins become commas, and whatever is not a table becomes a subquery of the list.
    fn source_list(&mut self, nodes: &[Node]) -> Option<()> {
        for (index, item) in nodes.split(|node| node.is_comma() || node.is("join")).enumerate() {
            if index > 0 {
                self.out.push(Token::Comma);
            }
            let item = skip(item, &["only", "lateral"]);
            let (first, rest) = item.split_first()?;
            let is_call = first.is_any(&BARE_FUNCTIONS)
                || rest.first().is_some_and(|next| next.inside().is_some() || next.is("from"));
            let rest = match first {
                Node::Path(table) if !is_call => {
                    self.out.name(table);
                    self.out.push(Token::Comma);
                    rest
                }
                Node::Parentheses(joins) if !is_query(joins) => {
                    self.source_list(joins)?;
                    self.out.push(Token::Comma);
                    rest
                }
                _ => item,
            };
            self.out.push(Token::LParen);
            self.out.keywords("SELECT");
            self.expressions(rest)?;
            self.out.push(Token::RParen);
        }
        Some(())
    }

    /// Writes one expression that contains every subquery of `nodes`: `(0, (…), (…))`.
    fn expressions(&mut self, nodes: &[Node]) -> Option<()> {
        self.out.push(Token::LParen);
        self.out.number();
        self.subqueries(nodes)?;
        self.out.push(Token::RParen);
        Some(())
    }

    fn subqueries(&mut self, nodes: &[Node]) -> Option<()> {
        for inside in nodes.iter().filter_map(Node::inside) {
            if is_query(inside) {
                self.out.push(Token::Comma);
                self.subquery(inside)?;
            } else {
                self.subqueries(inside)?;
            }
        }
        Some(())
    }

    fn subquery(&mut self, nodes: &[Node]) -> Option<()> {
        self.out.push(Token::LParen);
        self.statement(nodes)?;
        self.out.push(Token::RParen);
        Some(())
    }
}

/// Whether `nodes`, the inside of a pair of parentheses, are a query and nothing more.
fn is_query(nodes: &[Node]) -> bool {
    match nodes {
        [values, rows, ..] if values.is("values") => rows.inside().is_some(),
        [Node::Parentheses(first), rest @ ..] => {
            let goes_on = |next: &Node| {
                next.is_any(&SET_OPERATORS) || next.is_any(&AFTER_FROM) || next.is("for")
            };
            rest.first().is_none_or(goes_on) && is_query(first)
        }
        [first, ..] => first.is_any(&["select", "with", "table"]),
        [] => false,
    }
}

/// The nodes before the first that is `wanted`, and those from it on.
fn split(nodes: &[Node], wanted: impl Fn(&Node) -> bool) -> (&[Node], &[Node]) {
    nodes.split_at(nodes.iter().position(wanted).unwrap_or(nodes.len()))
}

fn split_at_from(nodes: &[Node]) -> (&[Node], &[Node]) {
    let from = (0..nodes.len()).find(|&at| nodes[at].is("from") && !is_comparison(nodes, at));
    nodes.split_at(from.unwrap_or(nodes.len()))
}

fn skip<'a>(nodes: &'a [Node], words: &[&str]) -> &'a [Node] {
    split(nodes, |node| !node.is_any(words)).1
}
