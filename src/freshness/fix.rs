//! The one command that mends something, in a form that a front can offer as a button.

use crate::pg::TableName;

/// Tables have their names on the source.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Fix {
    AddTable(TableName),
    EnableTable(TableName),
    ReloadTable(TableName),
    RemoveTable(TableName),
    PostEvent(String),
    /// A backend of the target.
    EndBlocker(i32),
}

impl Fix {
    /// The console's command.
    pub fn action(&self) -> &'static str {
        match self {
            Self::AddTable(_) => "ADD TABLE",
            Self::EnableTable(_) => "ENABLE TABLE",
            Self::ReloadTable(_) => "RELOAD TABLE",
            Self::RemoveTable(_) => "REMOVE TABLE",
            Self::PostEvent(_) => "POST EVENT",
            Self::EndBlocker(_) => "END BLOCKER",
        }
    }

    /// What the command is to be given, as the API takes it.
    pub fn subject(&self) -> String {
        match self {
            Self::AddTable(name)
            | Self::EnableTable(name)
            | Self::ReloadTable(name)
            | Self::RemoveTable(name) => name.to_string(),
            Self::PostEvent(event) => event.clone(),
            Self::EndBlocker(pid) => pid.to_string(),
        }
    }
}
