//! The grammar of transaction control. Each function starts after the statement's first word.

use super::cursor::Cursor;
use super::lexer::TokenKind;
use super::{Isolation, Transaction};

pub fn begin(cursor: &mut Cursor) -> Option<Transaction> {
    Some(Transaction::Begin { isolation: isolation_among_modes(cursor) })
}

/// `None` for COMMIT PREPARED, which ends some other transaction.
pub fn commit(cursor: &mut Cursor) -> Option<Transaction> {
    cursor.eat_any(&["work", "transaction"]);
    chain(cursor).map(|chain| Transaction::Commit { chain })
}

pub fn rollback(cursor: &mut Cursor) -> Option<Transaction> {
    cursor.eat_any(&["work", "transaction"]);
    if cursor.eat("to") {
        return savepoint_name(cursor).map(Transaction::RollbackTo);
    }
    chain(cursor).map(|chain| Transaction::Rollback { chain })
}

pub fn release(cursor: &mut Cursor) -> Option<Transaction> {
    savepoint_name(cursor).map(Transaction::Release)
}

/// Tells `PREPARE TRANSACTION 'id'` from a statement that is named `transaction`.
pub fn prepares(mut cursor: Cursor) -> bool {
    cursor.eat("transaction") && cursor.next().is_some_and(|token| token.kind == TokenKind::String)
}

/// The level that a list of transaction modes ends up with, if it names one.
pub fn isolation_among_modes(cursor: &mut Cursor) -> Option<Isolation> {
    let mut isolation = None;
    while cursor.skip_past("level") {
        let per_statement = cursor.eat("read");
        isolation =
            Some(if per_statement { Isolation::PerStatement } else { Isolation::PerTransaction });
    }
    isolation
}

fn chain(cursor: &mut Cursor) -> Option<bool> {
    let chain = cursor.eat_all(&["and", "chain"]);
    cursor.eat_all(&["and", "no", "chain"]);
    cursor.at_end().then_some(chain)
}

fn savepoint_name(cursor: &mut Cursor) -> Option<Vec<u8>> {
    // Alone, the word is the name.
    if cursor.clone().nth(1).is_some() {
        cursor.eat("savepoint");
    }
    cursor.name()
}
