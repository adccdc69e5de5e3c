//! Has sqlparser find a statement's tables, and checks them against the scan's.
//!
//! sqlparser never sees the client's text, only our tokens, so the two cannot differ over a quote or
//! a comment. Each name carries its id as its position, by which it is known again in the result.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::{ObjectName, Query, TableFactor, Visit, Visitor};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use super::Access;
use super::scan::{self, BARE_FUNCTIONS, Table};
use super::tree::{MAX_DEPTH, Node, Path};

/// sqlparser backtracks, and can take time exponential in the nesting of expressions. So it reads
/// only modest statements verbatim. An outline has no expressions, and takes linear time.
const VERBATIM_TOKENS: usize = 1000;
const VERBATIM_RECURSION: usize = 12;
const OUTLINE_RECURSION: usize = 4 * MAX_DEPTH;

/// The input to sqlparser.
#[derive(Default)]
pub struct Tokens(Vec<TokenWithSpan>);

impl Tokens {
    pub fn push(&mut self, token: Token) {
        self.0.push(TokenWithSpan::wrap(token));
    }

    pub fn keywords(&mut self, words: &str) {
        words.split(' ').for_each(|word| self.push(Token::make_keyword(word)));
    }

    pub fn number(&mut self) {
        self.push(Token::Number("0".into(), false));
    }

    pub fn name(&mut self, path: &Path) {
        self.path(path, Some('"'));
    }

    fn path(&mut self, path: &Path, quote: Option<char>) {
        let location = Location::new(1, path.id as u64);
        for (index, part) in path.parts.iter().enumerate() {
            if index > 0 {
                self.push(Token::Period);
            }
            let word = Token::make_word(part, quote);
            self.0.push(TokenWithSpan::new(word, Span::new(location, location)));
        }
    }

    /// The paths in `tables` are quoted, because sqlparser has many keywords that PostgreSQL lacks.
    fn verbatim(&mut self, nodes: &[Node], tables: &BTreeSet<usize>) {
        for node in nodes {
            match node {
                Node::Path(path) if tables.contains(&path.id) => self.name(path),
                Node::Path(path) => self.path(path, (!path.may_be_keyword).then_some('"')),
                Node::Field(name) => {
                    self.push(Token::Period);
                    self.push(Token::make_word(name, Some('"')));
                }
                Node::Parentheses(inside) => {
                    self.push(Token::LParen);
                    self.verbatim(inside, tables);
                    self.push(Token::RParen);
                }
                Node::Brackets(inside) => {
                    self.push(Token::LBracket);
                    self.verbatim(inside, tables);
                    self.push(Token::RBracket);
                }
                Node::Operators(run) => self.push(match run.as_str() {
                    "*" => Token::Mul,
                    "=" => Token::Eq,
                    "=>" => Token::RArrow,
                    // Which operator it is has no bearing on the tables.
                    _ => Token::Plus,
                }),
                Node::Cast => self.push(Token::DoubleColon),
                Node::String => self.push(Token::SingleQuotedString(String::new())),
                Node::Number => self.number(),
                Node::Mark(b'.') => self.push(Token::Period),
                Node::Mark(b':') => self.push(Token::Colon),
                Node::Mark(_) => self.push(Token::Comma),
            }
        }
    }
}

/// What sqlparser makes of the tables that the scan has found.
pub enum Opinion {
    /// It finds just those. The ones with these ids turn out to be WITH queries.
    Agrees { hidden: BTreeSet<usize> },
    /// It cannot parse the statement, or it overlooks some of them.
    Lacks,
    /// It finds a table that the scan did not.
    Objects,
}

/// The opinion on the statement as it was written.
pub fn verbatim(query: &[Node], scanned: &[Table]) -> Opinion {
    let mut tokens = Tokens::default();
    tokens.verbatim(query, &scan::ids(scanned));
    let is_modest = tokens.0.len() <= VERBATIM_TOKENS;
    if is_modest { opinion(tokens, VERBATIM_RECURSION, scanned) } else { Opinion::Lacks }
}

pub fn outlined(outline: Tokens, scanned: &[Table]) -> Opinion {
    opinion(outline, OUTLINE_RECURSION, scanned)
}

fn opinion(tokens: Tokens, recursion: usize, scanned: &[Table]) -> Opinion {
    let dialect = PostgreSqlDialect {};
    let parser = Parser::new(&dialect).with_recursion_limit(recursion);
    let mut parser = parser.with_tokens_with_locations(tokens.0);
    let Ok(statement) = parser.parse_statement() else { return Opinion::Lacks };
    let mut finder = Finder::default();
    if parser.peek_token_ref().token != Token::EOF || statement.visit(&mut finder).is_break() {
        return Opinion::Lacks;
    }
    // The table that a statement changes is never a WITH query, whatever its name.
    for target in scanned.iter().filter(|table| table.access.has_any(Access::WRITE)) {
        finder.hidden.remove(&target.path.id);
    }
    let scanned = scan::ids(scanned);
    if finder.tables == scanned {
        Opinion::Agrees { hidden: finder.hidden }
    } else if finder.tables.is_subset(&scanned) {
        Opinion::Lacks
    } else {
        Opinion::Objects
    }
}

#[derive(Default)]
struct Finder {
    /// One for each query that we are in.
    scopes: Vec<Scope>,
    tables: BTreeSet<usize>,
    hidden: BTreeSet<usize>,
}

struct Scope {
    /// The WITH queries whose definitions are still to be left, last first.
    pending: Vec<(String, *const Query)>,
    visible: BTreeSet<String>,
}

impl Finder {
    fn table(&mut self, name: &ObjectName) -> ControlFlow<()> {
        let Some(first) = name.0.first().and_then(|part| part.as_ident()) else {
            return ControlFlow::Break(());
        };
        // A reserved word for a table shows that sqlparser has lost its way.
        let word = first.value.as_str();
        let is_reserved =
            ["only", "table", "lateral"].contains(&word) || BARE_FUNCTIONS.contains(&word);
        if is_reserved && first.quote_style.is_none() {
            return ControlFlow::Break(());
        }
        let id = first.span.start.column as usize;
        self.tables.insert(id);
        if name.0.len() == 1 && self.scopes.iter().any(|scope| scope.visible.contains(&first.value))
        {
            self.hidden.insert(id);
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for Finder {
    type Break = ();

    /// A WITH query is visible after its own definition, or with RECURSIVE in the whole list.
    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let definitions = query.with.iter().flat_map(|with| with.cte_tables.iter().rev());
        let pending: Vec<_> =
            definitions.map(|cte| (cte.alias.name.value.clone(), &raw const *cte.query)).collect();
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        let visible =
            pending.iter().filter(|_| is_recursive).map(|(name, _)| name.clone()).collect();
        self.scopes.push(Scope { pending, visible });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some(scope) = self.scopes.last_mut()
            && let Some((name, _)) = scope.pending.pop_if(|(_, body)| std::ptr::eq(*body, query))
        {
            scope.visible.insert(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table { name, args: None, .. } => self.table(name),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_statement(&mut self, statement: &sqlparser::ast::Statement) -> ControlFlow<()> {
        use sqlparser::ast::{Insert, Statement, TableObject};
        match statement {
            Statement::Insert(Insert { table: TableObject::TableName(name), .. }) => {
                self.table(name)
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
