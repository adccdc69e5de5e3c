//! What the functions behind a statement may leave in its session. Only a pool asks.

use std::sync::Arc;

use super::trace::TraceStart;
use super::walk::Goal;
use super::{Catalog, Reason, Verdict};
use crate::sql::{Doubt, Effects, Shape};

impl Catalog {
    /// Adds the effects of `shape` to `effects`, if current ones are at hand.
    pub fn add_cached_effects(&self, shape: &Shape, effects: &mut Effects) -> bool {
        let found = self.effects.get(shape).filter(|(_, stamp)| self.store.is_current(*stamp));
        found.map(|(own, _)| own.inspect(|own| effects.merge(own))).is_some()
    }

    /// True for any search path. `None` if the catalog did not answer.
    pub async fn effects(&self, start: TraceStart<'_>) -> Option<Effects> {
        let mut walk = self.walk(Goal::Effects);
        let (text, encoding) = match start {
            TraceStart::Function(oid) => {
                walk.enter_function(oid, None);
                (None, Default::default())
            }
            TraceStart::Code(code) => (Some(&*code.text), code.encoding),
            TraceStart::Shape(shape) => match self.analyse(shape).await {
                Ok(reads) => {
                    walk.enter(&reads, None);
                    (None, shape.encoding())
                }
                Err(Reason::CatalogUnavailable) => return None,
                Err(_) => (Some(shape.text().unwrap_or_default()), shape.encoding()),
            },
        };
        if let Some(text) = text {
            walk.effects.suspect(Doubt::UnseenSql);
            self.guess(text, encoding).await.inspect(|reads| walk.enter(reads, None));
        }
        let resolution = self.in_time(self.feed(&mut walk)).await.ok()?;
        let mut effects = walk.effects;
        if matches!(resolution.verdict, Verdict::All(_)) {
            effects.suspect(Doubt::UnseenSql);
        }
        if let (TraceStart::Shape(shape), Some(stamp)) = (start, resolution.stamp) {
            let kept = (effects != Effects::default()).then(|| Arc::new(effects.clone()));
            self.effects.insert(shape.clone(), (kept, stamp), shape.size() + effects.size());
        }
        Some(effects)
    }
}
