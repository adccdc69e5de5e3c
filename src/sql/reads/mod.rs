//! What a statement names: its tables, and whatever else might lead to one.
//!
//! A missed table is a stale answer, and sqlparser alone misses some without a word of complaint.
//! So tables are found twice, by readings that share nothing but the tokens:
//!
//! - [`scan`] marks every name that stands where PostgreSQL's grammar admits a table. It needs no
//!   understanding of the rest, and errs only by marking too much.
//! - [`parse`] asks sqlparser for the tables, and for the WITH queries that hide some of them.
//!
//! An answer is given only if both found the very same tokens. Where sqlparser lacks some of
//! PostgreSQL's syntax, it gets a second try at the statement's [`outline`]. Functions, operators
//! and casts come from the tokens alone ([`mentions`]), again erring by too many.

mod access;
mod body;
mod code;
mod mentions;
mod outline;
mod parse;
mod plpgsql;
mod scan;
mod tree;

use std::collections::{BTreeMap, BTreeSet};

pub use access::Access;
pub use body::Language;
pub use code::Code;
pub use mentions::{Call, Notation};
use parse::Opinion;
use tree::Node;

use super::cursor::Cursor;
use super::wrapper::{self, Core};
use super::{Syntax, Unreadable};

/// Each name is a look-up on the connection that all reads share.
const MAX_NAMES: usize = 2000;

/// A name as PostgreSQL looks it up: folded, unquoted and cut to length.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

/// Everything in a statement's text that can make it read a table.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reads {
    pub relations: BTreeMap<Name, Access>,
    pub calls: BTreeSet<Call>,
    /// The operators that it spells out, or implies as LIKE does.
    pub operators: BTreeSet<String>,
    /// Every name and keyword. Any type that it names is among them.
    pub words: BTreeSet<String>,
    /// It converts a value to some type.
    pub casts: bool,
    /// It has a purpose even if it reads no table: it stores rows, or asks about the session.
    pub has_other_purpose: bool,
    /// It runs SQL that is put together from values, which may name any table.
    pub computes_sql: bool,
    /// It opens a cursor, whose functions run when its rows are fetched.
    pub opens_cursor: bool,
}

impl Reads {
    /// The stack that [`Self::of`] and [`Self::of_body`] must be given. sqlparser limits only some of its
    /// recursion, so this allows for a large frame for each token that it may be handed verbatim.
    pub const STACK_BYTES: usize = 32 << 20;

    /// Analyses the text of a [`super::Shape`].
    pub fn of(shape: &str) -> Result<Self, Unreadable> {
        let mut cursor = Cursor::new(shape.as_bytes(), 0, Syntax::default());
        let opens_cursor = cursor.peek().is_some_and(|first| first.is("declare"));
        // The classifier has dealt with statements that end in WITH NO DATA.
        let core = wrapper::unwrap(&mut cursor, false);
        let has_other_purpose = core != Core::Query { stored: false };
        let mut reads = Self { has_other_purpose, opens_cursor, ..Self::default() };
        let nodes = match core {
            Core::Nothing => return Ok(reads),
            Core::Code => return Err(Unreadable::Code),
            Core::Unknown => return Err(Unreadable::Unparsed),
            _ => tree::build(cursor)?,
        };
        match (core, nodes.as_slice()) {
            (Core::Query { .. }, query) => reads.add_query(query)?,
            (Core::Execute { .. }, [_, arguments @ ..]) => {
                mentions::collect(arguments, &BTreeSet::new(), &mut reads);
            }
            (Core::Refresh, [Node::Path(view), ..]) => reads.add(view.name(), Access::REFRESH),
            (Core::Copy, [Node::Parentheses(query), ..]) => {
                reads.has_other_purpose = false;
                reads.add_query(query)?;
            }
            (Core::Copy, copy) => reads.add_copy(copy)?,
            _ => return Err(Unreadable::Unparsed),
        }
        reads.within_limit()
    }

    /// How many names it has for the catalog to look up.
    pub fn names(&self) -> usize {
        self.relations.len() + self.calls.len()
    }

    /// Roughly the bytes that it takes on the heap.
    pub fn size(&self) -> usize {
        // A tree's first node has room for eleven entries.
        1536 + 192 * self.names() + 96 * (self.operators.len() + self.words.len())
    }

    /// Adds all that `other` names.
    pub fn merge(&mut self, other: &Self) {
        other.relations.iter().for_each(|(name, access)| self.add(name.clone(), *access));
        self.calls.extend(other.calls.iter().cloned());
        self.operators.extend(other.operators.iter().cloned());
        self.words.extend(other.words.iter().cloned());
        self.casts |= other.casts;
        self.has_other_purpose |= other.has_other_purpose;
        self.computes_sql |= other.computes_sql;
        self.opens_cursor |= other.opens_cursor;
    }

    fn within_limit(self) -> Result<Self, Unreadable> {
        if self.names() <= MAX_NAMES { Ok(self) } else { Err(Unreadable::TooComplex) }
    }

    fn add(&mut self, name: Name, access: Access) {
        self.relations.entry(name).and_modify(|known| *known = known.and(access)).or_insert(access);
    }

    fn add_query(&mut self, query: &[Node]) -> Result<(), Unreadable> {
        let found = scan::tables(query);
        mentions::collect(query, &scan::ids(&found.tables), self);
        self.has_other_purpose |= found.stores_rows;

        // An outline hides typing mistakes, and `SELECT * FORM t` must not sleep as table-less.
        let has_substance =
            self.has_other_purpose || found.has_from_list || !found.tables.is_empty();
        let opinion = match parse::verbatim(query, &found.tables) {
            Opinion::Lacks if has_substance => {
                parse::outlined(outline::of(query).ok_or(Unreadable::Unparsed)?, &found.tables)
            }
            opinion => opinion,
        };
        let Opinion::Agrees { hidden } = opinion else { return Err(Unreadable::Unparsed) };
        for table in found.tables.iter().filter(|table| !hidden.contains(&table.path.id)) {
            self.add(table.path.name(), table.access);
        }
        Ok(())
    }

    /// `[BINARY] table [(columns)] FROM | TO …`
    fn add_copy(&mut self, copy: &[Node]) -> Result<(), Unreadable> {
        let copy = if copy.first().is_some_and(|n| n.is("binary")) { &copy[1..] } else { copy };
        let (table, direction, rest) = match copy {
            [Node::Path(table), Node::Parentheses(_), direction, rest @ ..]
            | [Node::Path(table), direction, rest @ ..] => (table, direction, rest),
            _ => return Err(Unreadable::Unparsed),
        };
        self.add(table.name(), if direction.is("from") { Access::INSERT } else { Access::READ });
        let condition = rest.iter().position(|node| node.is("where")).unwrap_or(rest.len());
        mentions::collect(&rest[condition..], &BTreeSet::new(), self);
        Ok(())
    }
}
