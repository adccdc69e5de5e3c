//! All that an operator can ask of a running instance.

use super::listings;
use super::overview::Query;
use super::report::{Column, Front};
use crate::pg::{TableName, TablePattern};
use crate::sync::{Addition, SetOptions};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Command {
    /// Of one set, or of the instance.
    StartSync {
        set: Option<String>,
    },
    StopSync {
        set: Option<String>,
    },
    CreateSet {
        name: String,
        options: SetOptions,
        if_not_exists: bool,
    },
    AlterSet {
        name: String,
        options: SetOptions,
    },
    DropSet {
        name: String,
    },
    PostEvent(String),
    SyncSequences,
    /// Of the node that is asked.
    ReloadConfig,
    /// Only the API can give several groups of tables, or a set to create with them.
    AddTables(Addition),
    /// What that would do.
    Preview(Addition),
    EndBlocker(i32),
    Enable(Vec<TablePattern>),
    Disable(Vec<TablePattern>),
    Reload(Vec<TablePattern>),
    Verify {
        patterns: Vec<TablePattern>,
        /// After a table whose comparison fails.
        keeps_going: bool,
    },
    Remove {
        patterns: Vec<TablePattern>,
        drop_target: bool,
    },
    ShowStatus,
    ShowSets,
    ShowTables,
    ShowSourceTables {
        like: Option<String>,
    },
    ShowObjects,
    ShowWaiters,
    ShowPools,
    ShowServers,
    ShowProblems,
    ShowSchemaHistory {
        pattern: TablePattern,
        with_parts: bool,
    },
    ShowHelp,
    // Only the API has the rest, for the dashboard.
    ShowSourceParts,
    ShowSourceColumns(TableName),
    ShowOverview(Query),
}

impl Command {
    /// The command tag.
    pub fn name(&self) -> &'static str {
        match self {
            Self::StartSync { .. } => "START SYNC",
            Self::StopSync { .. } => "STOP SYNC",
            Self::CreateSet { .. } => "CREATE REPLICATION SET",
            Self::AlterSet { .. } => "ALTER REPLICATION SET",
            Self::DropSet { .. } => "DROP REPLICATION SET",
            Self::PostEvent(_) => "POST EVENT",
            Self::SyncSequences => "SYNC SEQUENCES",
            Self::ReloadConfig => "RELOAD CONFIG",
            Self::AddTables(_) => "ADD TABLE",
            Self::EndBlocker(_) => "END BLOCKER",
            Self::Enable(_) => "ENABLE TABLE",
            Self::Disable(_) => "DISABLE TABLE",
            Self::Reload(_) => "RELOAD TABLE",
            Self::Verify { .. } => "VERIFY TABLE",
            Self::Remove { .. } => "REMOVE TABLE",
            Self::ShowStatus
            | Self::ShowSets
            | Self::ShowTables
            | Self::ShowSourceTables { .. }
            | Self::ShowSourceParts
            | Self::ShowObjects
            | Self::ShowWaiters
            | Self::ShowPools
            | Self::ShowServers
            | Self::ShowProblems
            | Self::ShowSchemaHistory { .. }
            | Self::ShowSourceColumns(_)
            | Self::ShowOverview(_)
            | Self::Preview(_)
            | Self::ShowHelp => "SHOW",
        }
    }

    pub fn changes(&self) -> bool {
        !matches!(self.name(), "SHOW" | "VERIFY TABLE")
    }

    /// Whether the node that is asked answers it, and not the leader.
    pub fn is_about_this_node(&self) -> bool {
        use Command::{ReloadConfig, ShowHelp, ShowPools, ShowServers, ShowWaiters};
        matches!(self, ShowWaiters | ShowPools | ShowServers | ShowHelp | ReloadConfig)
    }

    /// The columns of the reply.
    pub fn columns(&self, front: Front) -> Vec<Column> {
        match self {
            Self::ReloadConfig => listings::CHANGES.columns(front),
            Self::Verify { .. } => listings::VERIFICATIONS.columns(front),
            Self::ShowStatus => listings::STATUS.columns(front),
            Self::ShowSets => listings::SETS.columns(front),
            Self::ShowTables => listings::TABLES.columns(front),
            Self::ShowSourceTables { .. } => listings::SOURCE_TABLES.columns(front),
            Self::ShowSourceParts => listings::SOURCE_PARTS.columns(front),
            Self::ShowObjects => listings::OBJECTS.columns(front),
            Self::ShowWaiters => listings::WAITERS.columns(front),
            Self::ShowPools => listings::POOLS.columns(front),
            Self::ShowServers => listings::SERVERS.columns(front),
            Self::ShowProblems => listings::PROBLEMS.columns(front),
            Self::ShowSourceColumns(_) => listings::SOURCE_COLUMNS.columns(front),
            Self::Preview(_) => listings::NEWCOMERS.columns(front),
            Self::ShowSchemaHistory { .. } => listings::SCHEMA_HISTORY.columns(front),
            Self::ShowHelp => listings::HELP.columns(front),
            _ => Vec::new(),
        }
    }
}

/// The form of each command, and what it does.
pub const HELP: &[(&str, &str)] = &[
    ("SHOW STATUS", "The instance: started or stopped, positions, lag"),
    ("SHOW SETS", "The replication sets"),
    ("SHOW TABLES", "The synchronized tables: state, lag, load progress, error"),
    ("SHOW SOURCE TABLES [LIKE 'text']", "The source's tables: size, and why one is unfit"),
    ("SHOW OBJECTS", "The views, functions, roles and access rules that --schema full follows"),
    ("SHOW WAITERS", "The reads that are waiting, and for what"),
    ("SHOW POOLS", "Each role's connections in a pool, and the clients in line"),
    ("SHOW SERVERS", "The source and the replicas: state, lag, share of the routed reads"),
    ("SHOW PROBLEMS", "What needs an operator, with the remedy"),
    ("SHOW SCHEMA HISTORY table", "Each version of a table and of its columns"),
    ("SHOW HELP", "This list"),
    ("START SYNC [set]", "Resume the instance, or one set"),
    ("STOP SYNC [set]", "Pause the instance, or one set"),
    (
        "CREATE REPLICATION SET [IF NOT EXISTS] name [WITH (…)]",
        "Options: start = false, apply_order = 'commit', origin = 'none',\ntiming = 'interval' | 'event', interval = '1h', event = 'name'",
    ),
    ("ALTER REPLICATION SET name SET (…)", "Change those options"),
    ("DROP REPLICATION SET name", "Forget a set"),
    ("POST EVENT name", "Run a cycle of the sets that wait for it"),
    ("SYNC SEQUENCES", "Move the target's sequences to where the source's are"),
    (
        "ADD TABLE [IF NOT EXISTS] pattern [, …] [TO set] [WITH (…)]",
        "Options: key = 'a, b', target = 's.t', enable = false,\ncopy_data = false, overwrite = true, refresh = 'full',\nhistory = 's.t_ccd', mirror = false, condensed = true,\ncomplete = false, image = 'after', columns = 'a, b',\nexclude_columns = 'c', where = 'a > 0',\ndistribute_by = 'a', reference = true",
    ),
    ("ENABLE TABLE pattern [, …]", "Load a Disabled table and keep it in step"),
    ("DISABLE TABLE pattern [, …]", "Stop keeping it in step; reads no longer wait for it"),
    ("RELOAD TABLE pattern [, …]", "Copy it afresh; this repairs an Error"),
    ("VERIFY TABLE pattern [, …]", "Compare it with the source, and name the keys that differ"),
    (
        "REMOVE TABLE pattern [, …] [WITH (drop_target = true)]",
        "Forget it; by default its rows stay",
    ),
    ("END BLOCKER pid", "End the target's process whose lock holds a table up"),
    ("RELOAD CONFIG", "Read this node's config file and certificates again"),
];
