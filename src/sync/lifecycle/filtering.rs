//! Which filter a table gets as it is added.
//!
//! A part has its ancestor's, or it would show what that one's filter leaves out. And a table that
//! comes in by itself under the name of a filtered one, or below such a name, has that one's.

use std::sync::Arc;

use crate::pg::{Session, TableName};
use crate::sync::model::{Definition, Filter, Result, Shape, TableOptions};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::source::{condition, inspection};

pub struct Filtering<'a> {
    shared: &'a Shared,
    source: &'a Session,
    options: &'a TableOptions,
    is_by_operator: bool,
    /// Whether any synchronized table has a filter to pass on.
    has_donors: bool,
}

impl<'a> Filtering<'a> {
    pub fn new(
        shared: &'a Shared,
        source: &'a Session,
        options: &'a TableOptions,
        is_by_operator: bool,
    ) -> Self {
        let has_donors =
            shared.tables.registry(|it| it.all().any(|it| it.definition.is_filtered()));
        Self { shared, source, options, is_by_operator, has_donors }
    }

    /// `planned` has the tables that are being added with this one, and come before it.
    pub async fn choose(&self, shape: &Shape, planned: &[Arc<Definition>]) -> Result<Filter> {
        let Self { source, options, .. } = *self;
        let is_parent =
            |it: &&Arc<Definition>| it.is_filtered() && shape.parents.contains(&it.shape.oid);
        if let Some(parent) = planned.iter().find(is_parent) {
            return condition::follow(source, &parent.filter, (&parent.shape, shape)).await;
        }
        if !options.is_filtered() {
            return if self.has_donors { self.inherit(shape).await } else { Ok(Filter::default()) };
        }
        options.columns.check_names(shape)?;
        let columns = Filter { columns: options.columns.clone(), condition: None };
        let mut filter = columns.follow(shape, shape)?;
        if let Some(text) = &options.condition {
            filter.condition = Some(condition::parse(source, shape, text).await?);
        }
        Ok(filter)
    }

    async fn inherit(&self, shape: &Shape) -> Result<Filter> {
        let Self { shared, source, is_by_operator, .. } = *self;
        let mut ancestors = Vec::new();
        if !shape.parents.is_empty() {
            ancestors = inspection::lineages(source, &shape.parents).await?;
        }
        let synchronized = ancestors.iter().filter_map(|it| shared.tables.by_source(it.oid));
        if let Some(donor) = synchronized.map(|it| it.definition).find(|it| it.is_filtered()) {
            // It may have renamed a column that its definition has yet to hear of.
            let now = shapes::read(source, donor.shape.oid).await?;
            let now = now.as_ref().unwrap_or(&donor.shape);
            let filter = condition::follow(source, &donor.filter, (&donor.shape, now)).await?;
            return condition::follow(source, &filter, (now, shape)).await;
        }
        let mut names = [&shape.name].into_iter().chain(ancestors.iter().map(|it| &it.name));
        let namesake = |name: &TableName| {
            let found = shared.tables.registry(|registry| registry.filtered_as(name).cloned());
            found.filter(|it| !is_by_operator && it.shape.oid != shape.oid)
        };
        match names.find_map(namesake) {
            Some(donor) => condition::follow(source, &donor.filter, (&donor.shape, shape)).await,
            None => Ok(Filter::default()),
        }
    }
}
