//! Whether a statement can call a function that it does not name: through an operator, a cast,
//! a domain's check or an operator class.
//!
//! That depends on types, which we do not infer. But a value of a user-defined type has to come from
//! somewhere: a table, a function, an operator or the type's name. A statement that touches none of
//! the type's *carriers* cannot set off its casts and operators.

use std::collections::{HashMap, HashSet};

use super::facts::{Carrier, Cause, Fact, Hazard, Object, Oid};
use crate::sql::{Access, Reads};

/// A first test, which needs no further facts.
pub fn is_possible(hazard: &Hazard, reads: &Reads) -> bool {
    match &hazard.cause {
        Cause::Operator(name) => reads.operators.contains(name),
        Cause::Implicit | Cause::Conversion => true,
    }
}

/// All that a statement touches, directly or through the catalog.
pub struct Touched<'a> {
    pub reads: &'a Reads,
    pub relations: &'a HashMap<Oid, Access>,
    pub objects: &'a HashSet<Object>,
}

impl Touched<'_> {
    /// `carriers` are those of the type that the hazard needs, if it needs one.
    pub fn sets_off(&self, hazard: &Hazard, carriers: Option<&Fact>) -> bool {
        // To read a value converts nothing. To cast it or store it does.
        let converts = hazard.cause != Cause::Conversion || self.reads.casts;
        let Some(fact) = carriers else { return converts };
        fact.carriers.iter().any(|carrier| match carrier {
            Carrier::Object(Object::Relation(oid)) => {
                self.relations.get(oid).is_some_and(|used| converts || used.has_any(Access::WRITE))
            }
            Carrier::Object(object) => self.objects.contains(object),
            Carrier::Word(word) => self.reads.words.contains(word) || self.calls(word),
            // A built-in operator wins over its namesake, unless a cast can supply the operands.
            Carrier::Operator { name, is_common } => {
                (!is_common || hazard.cause == Cause::Implicit)
                    && self.reads.operators.contains(name)
            }
        })
    }

    fn calls(&self, function: &str) -> bool {
        self.reads.calls.iter().any(|call| call.name.name == function)
    }
}
