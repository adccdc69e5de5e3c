//! A statement's tokens, nested by their brackets, with dotted names in one piece.

use super::Name;
use crate::pg::MAX_NAME_BYTES;
use crate::sql::cursor::{Cursor, spelling};
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::{Syntax, Unreadable};

/// Deeper brackets are not analysed. This bounds every recursion over the tree.
pub const MAX_DEPTH: usize = 64;

#[derive(Debug)]
pub enum Node {
    Path(Path),
    /// The `name` of `(value).name`.
    Field(String),
    Parentheses(Vec<Node>),
    Brackets(Vec<Node>),
    Operators(String),
    Cast,
    String,
    Number,
    Mark(u8),
}

/// A keyword, a name, or several names joined by dots.
#[derive(Debug)]
pub struct Path {
    /// Tells this occurrence from all others in the statement.
    pub id: usize,
    pub parts: Vec<String>,
    /// It is one unquoted word, and is not after AS, where even a reserved word is a name.
    pub may_be_keyword: bool,
}

impl Path {
    /// The last two parts. A third can only be the current database.
    pub fn name(&self) -> Name {
        let mut parts = self.parts.iter().rev().cloned();
        Name { name: parts.next().expect("a path has a part"), schema: parts.next() }
    }
}

impl Node {
    /// The word in lower case, if this can be a keyword.
    pub fn keyword(&self) -> Option<&str> {
        match self {
            Self::Path(path) if path.may_be_keyword => Some(&path.parts[0]),
            _ => None,
        }
    }

    pub fn is(&self, keyword: &str) -> bool {
        self.keyword() == Some(keyword)
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        self.keyword().is_some_and(|keyword| keywords.contains(&keyword))
    }

    pub fn is_comma(&self) -> bool {
        matches!(self, Self::Mark(b','))
    }

    /// What is inside, if this is a pair of brackets of either kind.
    pub fn inside(&self) -> Option<&[Node]> {
        match self {
            Self::Parentheses(inside) | Self::Brackets(inside) => Some(inside),
            _ => None,
        }
    }
}

/// Whether `nodes[at]` is the FROM of `IS [NOT] DISTINCT FROM`.
pub fn is_comparison(nodes: &[Node], at: usize) -> bool {
    matches!(&nodes[..at], [.., is, distinct] if distinct.is("distinct") && is.is_any(&["is", "not"]))
}

pub fn build(mut tokens: Cursor) -> Result<Vec<Node>, Unreadable> {
    level(&mut tokens, None, 0)
}

fn level(tokens: &mut Cursor, closer: Option<u8>, depth: usize) -> Result<Vec<Node>, Unreadable> {
    if depth > MAX_DEPTH {
        return Err(Unreadable::TooComplex);
    }
    let mut nodes: Vec<Node> = Vec::new();
    while let Some(token) = tokens.next() {
        let node = match token.kind {
            TokenKind::Mark(b'(') => Node::Parentheses(level(tokens, Some(b')'), depth + 1)?),
            TokenKind::Mark(b'[') => Node::Brackets(level(tokens, Some(b']'), depth + 1)?),
            TokenKind::Mark(mark) if Some(mark) == closer => return Ok(nodes),
            TokenKind::Mark(b'.') => match (tokens.take_if(is_name), nodes.last_mut()) {
                (Some(part), Some(Node::Path(path))) => {
                    path.parts.push(name(&part)?);
                    path.may_be_keyword = false;
                    continue;
                }
                (Some(field), _) => Node::Field(name(&field)?),
                (None, _) => Node::Mark(b'.'),
            },
            TokenKind::Mark(mark @ (b',' | b':')) => Node::Mark(mark),
            TokenKind::Word | TokenKind::QuotedName => {
                let is_label = nodes.last().is_some_and(|last| last.is("as"))
                    && !token.is_any(&["not", "materialized"]);
                let may_be_keyword = token.kind == TokenKind::Word && !is_label;
                Node::Path(Path { id: token.start, parts: vec![name(&token)?], may_be_keyword })
            }
            TokenKind::Operators => Node::Operators(String::from_utf8_lossy(token.text).into()),
            // In a query it can only name an argument.
            TokenKind::Assign => Node::Operators("=>".into()),
            TokenKind::Cast => Node::Cast,
            TokenKind::String => Node::String,
            TokenKind::Number => Node::Number,
            _ => return Err(Unreadable::Unparsed),
        };
        nodes.push(node);
    }
    if closer.is_none() { Ok(nodes) } else { Err(Unreadable::Unparsed) }
}

pub fn is_name(token: &Token) -> bool {
    matches!(token.kind, TokenKind::Word | TokenKind::QuotedName)
}

pub fn name(token: &Token) -> Result<String, Unreadable> {
    let name = spelling(token, Syntax::default()).and_then(|name| String::from_utf8(name).ok());
    // The server refuses a zero byte, also in our look-up of the name.
    let mut name = name.filter(|name| !name.contains('\0')).ok_or(Unreadable::Unparsed)?;
    while name.len() > MAX_NAME_BYTES {
        name.pop();
    }
    Ok(name)
}
