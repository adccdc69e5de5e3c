//! The part of the walk that goes into a function's body.

use super::{Goal, Path, Stop, Walk};
use crate::catalog::Reason;
use crate::catalog::facts::{Body, Key, Object, Oid};
use crate::catalog::readings::{Reading, Source};
use crate::sql::{Access, Reads};

const SET_CONFIG: Object = Object::Function(2078);

/// How many bodies one walk enters, and how many distinct names it takes from them.
const MAX_BODIES: usize = 200;
const MAX_NAMES: usize = 5000;

impl Walk<'_> {
    /// `callers` is the search path under which the function is called.
    pub(super) fn body(&mut self, function: Oid, callers: Path) -> Result<(), Stop> {
        let fact = self.fact(Key::Body(function))?;
        let body = fact.body.as_deref().ok_or(Stop::Unknowable(Reason::Function))?;
        let unreadable = Stop::Unknowable(match self.goal {
            Goal::Trace => Reason::TooComplex,
            _ => Reason::Function,
        });
        let reading = self.source(body).map(|source| self.reading(source)).transpose()?;
        let reads = reading.and_then(Result::ok).ok_or(unreadable)?;
        if self.goal == Goal::Proof {
            self.body_in_proof(body);
        }
        self.enter_body(body, &reads, callers)
    }

    pub(super) fn enter_body(
        &mut self,
        body: &Body,
        reads: &Reads,
        callers: Path,
    ) -> Result<(), Stop> {
        let path = callers.and_then(|callers| callers.inside(&body.path));
        let path = path.filter(|_| !reads.may_set_path());
        self.enter(reads, path.as_ref());
        // A tree does not say which of its relations it changes.
        let access = if body.tree_writes { Access::READ.and(Access::WRITE) } else { Access::READ };
        // The effects of that call have been read from the tree's text.
        let skipped = (self.goal == Goal::Effects).then_some(&SET_CONFIG);
        for object in body.objects.iter().filter(|object| Some(*object) != skipped) {
            if !self.is_accounted_for(*object) {
                self.reach(*object, access, path.as_ref());
            }
        }

        self.bodies += 1;
        let is_modest = self.bodies <= MAX_BODIES && self.reads.names() <= MAX_NAMES;
        if is_modest { Ok(()) } else { Err(Stop::Unknowable(Reason::TooComplex)) }
    }

    /// A trace needs the guess even where a body can be read, for the names in its strings.
    fn source(&self, body: &Body) -> Option<Source> {
        let language = match self.goal {
            Goal::Trace => None,
            _ => Some(body.language?),
        };
        Some(Source { text: body.text.clone()?, language })
    }

    pub(super) fn reading(&mut self, source: Source) -> Result<Reading, Stop> {
        let found = self.read.get(&source).cloned().or_else(|| self.context.readings.get(&source));
        found.ok_or_else(|| {
            self.unread.insert(source);
            Stop::Pending
        })
    }
}
