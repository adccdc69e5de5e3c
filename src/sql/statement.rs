//! What the proxy needs to know of every statement, whatever the register says.

use std::ops::Range;

use super::{Checked, OwnSetting, RegisterValue, Registers};

/// One statement of a Query or Parse message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// Its bytes in the message's text: with leading comments, without the semicolon.
    pub range: Range<usize>,
    pub kind: Kind,
    /// What leading comments such as `/* waitfordata=5 */` give. An error also stands for an attempt to
    /// set a register through `set_config`. Either way the statement must not run.
    pub hints: Checked<Registers>,
    pub traits: Traits,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Any SET or RESET of a register.
    SetRegister {
        local: bool,
        value: Checked<RegisterValue>,
    },
    /// `SHOW freshgate.waitfordata`
    ShowRegister(OwnSetting),
    /// `VALUES CURRENT QUERY WAITFORDATA`
    ValuesRegister(OwnSetting),
    ResetAll,
    DiscardAll,
    Transaction(Transaction),
    /// `PREPARE name AS body`. The body is a range of the message's text.
    Prepare {
        name: Vec<u8>,
        body: Range<usize>,
    },
    /// `EXECUTE`, also under `EXPLAIN ANALYZE` or `CREATE TABLE AS`. It reads what the prepared
    /// statement reads, and what its own arguments do. The name is `None` if we cannot spell it.
    Execute {
        name: Option<Vec<u8>>,
    },
    /// `DEALLOCATE name`, or with `None`, `DEALLOCATE ALL`.
    Deallocate {
        name: Option<Vec<u8>>,
    },
    /// May read tables: the catalog knows which.
    Data,
    /// Reads no table and never waits: DDL, SET, SHOW, FETCH and their like.
    Utility,
}

/// Statements that begin or end a transaction, or bear on its snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transaction {
    Begin {
        isolation: Option<Isolation>,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(Vec<u8>),
    Release(Vec<u8>),
    RollbackTo(Vec<u8>),
    /// `PREPARE TRANSACTION`, which ends the transaction as far as the session is concerned.
    Prepare,
    /// Sets the level of this transaction; `None` is DEFAULT, a RESET or a value we cannot read.
    SetIsolation(Option<Isolation>),
    /// Sets the level of later transactions; `None` as above.
    SetDefaultIsolation {
        local: bool,
        isolation: Option<Isolation>,
    },
    /// `SET TRANSACTION SNAPSHOT`
    ImportSnapshot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// READ COMMITTED or READ UNCOMMITTED: each statement takes its own snapshot.
    PerStatement,
    /// REPEATABLE READ or SERIALIZABLE: the first snapshot serves the whole transaction.
    PerTransaction,
}

impl Isolation {
    /// Reads a value of the setting `transaction_isolation`.
    pub fn named(value: &[u8]) -> Option<Self> {
        match value.to_ascii_lowercase().as_slice() {
            b"read committed" | b"read uncommitted" => Some(Self::PerStatement),
            b"repeatable read" | b"serializable" => Some(Self::PerTransaction),
            _ => None,
        }
    }
}

/// Facts that statements of many kinds share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    /// PostgreSQL takes a snapshot to run it.
    pub takes_snapshot: bool,
    /// It answers with a row description. For a bare EXECUTE, ask the prepared statement instead.
    pub returns_rows: bool,
    /// It is a SELECT, VALUES or TABLE with nothing around it. A WITH query of it may still write.
    pub is_query: bool,
    /// It is an INSERT, UPDATE, DELETE or MERGE.
    pub changes_rows: bool,
    /// It shows one of the server's settings.
    pub is_show: bool,
    /// `COPY … FROM STDIN`
    pub copies_in: bool,
    /// It may change the catalog: DDL, `SELECT INTO`, DO, CALL.
    pub changes_catalog: bool,
    /// It may change which schemas the session searches: by its path, its role or a temporary table.
    pub changes_search_path: bool,
    /// It may change `client_encoding` or `standard_conforming_strings`.
    pub changes_syntax: bool,
    /// It may change any setting without saying which: `set_config`, `pg_settings`, DO, CALL.
    pub changes_any_setting: bool,
    /// It is a RESET, whose command tag differs from that of the SET that it stands for.
    pub is_reset: bool,
    /// It is exactly `SELECT 1`, the pools' health check, or a driver's cursor for it.
    pub is_health_check: bool,
}

impl Traits {
    pub(super) fn may_change_any_setting(&mut self) {
        self.changes_any_setting = true;
        self.changes_search_path = true;
        self.changes_syntax = true;
    }

    pub(super) fn may_change_catalog(&mut self) {
        self.changes_catalog = true;
        self.changes_search_path = true;
    }
}
