//! How a table or a set fares with everything that it depends on, which its state alone does not say.

use super::{Registry, Table};
use crate::freshness::TableState;
use crate::pg::TableName;

/// From the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Health {
    Error,
    /// A part of the table is in Error or missing; or some of the set's tables are, and not all.
    #[strum(to_string = "Partly in Error")]
    PartlyInError,
    Stopped,
    /// No changes flow from the source.
    Interrupted,
    /// By a lock on the target.
    Blocked,
    Loading,
    /// A part of the table is Disabled, so a read of the whole can get that part's stale rows.
    #[strum(to_string = "Partly disabled")]
    PartlyDisabled,
    Active,
    Disabled,
}

/// A health, and what has led to it.
#[derive(Clone, Debug)]
pub struct Fitness {
    pub health: Health,
    pub cause: Option<String>,
}

impl Fitness {
    pub fn new(health: Health, cause: impl Into<String>) -> Self {
        Self { health, cause: Some(cause.into()) }
    }

    pub fn of_table(registry: &Registry, table: &Table, interruption: Option<&str>) -> Self {
        let own = Self::of_rows(table);
        if !table.is_enabled() {
            return own;
        }
        let family = registry.descendants(table);
        let parts = family.into_iter().map(|part| Self::of_rows(part).seen_from_above(part));
        let surroundings = Self::of_surroundings(registry, &table.set, interruption);
        Self::worst([own].into_iter().chain(parts).chain(surroundings))
    }

    /// `tables` has the name and the fitness of each of its tables.
    pub fn of_set<'a>(
        registry: &Registry,
        set: &str,
        interruption: Option<&str>,
        tables: impl Iterator<Item = (&'a TableName, &'a Self)>,
    ) -> Self {
        let (disabled, enabled): (Vec<_>, Vec<_>) =
            tables.partition(|(_, it)| it.health == Health::Disabled);
        if enabled.is_empty() && !disabled.is_empty() {
            return Self::new(Health::Disabled, "all its tables are Disabled");
        }
        let (broken, others): (Vec<_>, Vec<_>) =
            enabled.into_iter().partition(|(_, it)| it.health == Health::Error);
        let errors = broken.split_first().map(|((first, _), more)| {
            let cause = match more.len() {
                0 => format!("{first} is in Error"),
                more => format!("{first} and {more} more are in Error"),
            };
            Self::new(if others.is_empty() { Health::Error } else { Health::PartlyInError }, cause)
        });
        let worst = others.iter().min_by_key(|(_, it)| it.health).map(|(name, it)| Self {
            health: it.health,
            cause: it.cause.as_ref().map(|cause| format!("{name}: {cause}")),
        });
        let surroundings = Self::of_surroundings(registry, set, interruption);
        Self::worst(errors.into_iter().chain(surroundings).chain(worst))
    }

    /// The first of the worst.
    pub fn worst(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().min_by_key(|it| it.health).unwrap_or(TableState::Active.into())
    }

    /// Of a table by itself.
    fn of_rows(table: &Table) -> Self {
        if let Some(lack) = table.lack() {
            return Self::new(Health::PartlyInError, lack);
        }
        match table.waiting_for() {
            Some(cause) if table.is_blocked() => Self::new(Health::Blocked, cause),
            _ => table.state().into(),
        }
    }

    /// What the fitness of a `part` means for its ancestors.
    fn seen_from_above(self, part: &Table) -> Self {
        let (health, is) = match self.health {
            Health::Error => (Health::PartlyInError, "is in Error"),
            Health::PartlyInError => (Health::PartlyInError, "lacks a part"),
            Health::Blocked => (Health::Blocked, "waits for a lock on the target"),
            Health::Loading => (Health::Loading, "is loading"),
            Health::Disabled => (Health::PartlyDisabled, "is Disabled, so its rows can be stale"),
            _ => return self,
        };
        Self::new(health, format!("its part {} {is}", part.shape().name))
    }

    fn of_surroundings(registry: &Registry, set: &str, interruption: Option<&str>) -> Option<Self> {
        if !registry.instance.started {
            Some(Self::new(Health::Stopped, "synchronization is stopped, so waiting reads fail"))
        } else if registry.sets.get(set).is_some_and(|set| !set.started) {
            Some(Self::new(Health::Stopped, "the set is stopped, so waiting reads fail"))
        } else {
            interruption.map(|cause| Self::new(Health::Interrupted, cause))
        }
    }
}

impl From<TableState> for Fitness {
    fn from(state: TableState) -> Self {
        let health = match state {
            TableState::Loading => Health::Loading,
            TableState::Active => Health::Active,
            TableState::Disabled => Health::Disabled,
            TableState::Error => Health::Error,
        };
        Self { health, cause: None }
    }
}
