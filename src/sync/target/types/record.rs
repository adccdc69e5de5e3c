//! Which version of the source's type the target's type is. No I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::pg::Lsn;
use crate::sync::model::{TypeMember, UserType};

/// How many spellings that are out of use a record keeps.
const MAX_FORMER: usize = 64;

/// An enum's labels or a composite's attributes, in their order. Each has its id on the source,
/// unless only the target has it.
pub type Parts = Vec<(Option<i64>, String)>;

/// This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// The OID of the source's type.
    pub source: u32,
    /// The type has every change whose commit record starts at or before this.
    pub position: Lsn,
    /// The target's transaction that wrote the record.
    pub transaction: String,
    pub parts: Parts,
    /// Spellings that have lost their meaning, oldest first.
    former: Vec<String>,
    /// When one of those last got a new meaning.
    reused: Lsn,
}

impl UserType {
    /// The members that its values are made of, which a domain's checks are not.
    pub fn parts(&self) -> &[TypeMember] {
        if self.kind == 'd' { &[] } else { &self.members }
    }

    /// Takes each name for this type's member of that name.
    pub fn identify(&self, names: &[String]) -> Parts {
        let id = |name: &String| self.parts().iter().find(|m| m.name == *name).map(|m| m.id);
        names.iter().map(|name| (id(name), name.clone())).collect()
    }

    pub fn own_parts(&self) -> Parts {
        self.parts().iter().map(|member| (Some(member.id), member.name.clone())).collect()
    }

    /// Whether `parts` are its own, apart from any that only the target has.
    pub fn has_parts(&self, parts: &Parts) -> bool {
        parts.iter().filter(|(id, _)| id.is_some()).eq(&self.own_parts())
    }

    /// Whether some value of this version is spelled otherwise in a `later` one.
    pub fn is_respelled_in(&self, later: &Self) -> bool {
        !spellings(self.kind, &self.own_parts()).lacking_in(&later.own_parts()).is_empty()
    }
}

/// What the text of a value has to match, each with the members that it then stands for. An enum's
/// value is read by its label, and a composite's by the number of its fields.
struct Spellings(char, BTreeMap<String, Vec<Option<i64>>>);

fn spellings(kind: char, parts: &Parts) -> Spellings {
    let meanings = match kind {
        'c' => [(parts.len().to_string(), parts.iter().map(|(id, _)| *id).collect())].into(),
        _ => parts.iter().map(|(id, label)| (label.clone(), vec![*id])).collect(),
    };
    Spellings(kind, meanings)
}

impl Spellings {
    /// Those that mean something else or nothing in another version.
    fn lacking_in(self, other: &Parts) -> Vec<String> {
        let other = spellings(self.0, other).1;
        let lacking = self.1.into_iter().filter(|(text, meaning)| other.get(text) != Some(meaning));
        lacking.map(|(text, _)| text).collect()
    }
}

impl Record {
    /// The record of a type that we have just made or taken over.
    pub fn first(source: u32, parts: Parts, position: Lsn, transaction: &str) -> Self {
        Self { source, position, transaction: transaction.to_owned(), parts, ..Self::default() }
    }

    /// The record once the type has `parts`.
    pub fn next(mut self, kind: char, parts: Parts, position: Lsn, transaction: &str) -> Self {
        self.former.extend(spellings(kind, &self.parts).lacking_in(&parts));
        let gained = spellings(kind, &parts).lacking_in(&self.parts);
        let forgotten = self.former.len().saturating_sub(MAX_FORMER);
        if forgotten > 0 || gained.iter().any(|text| self.former.contains(text)) {
            self.reused = position;
        }
        self.former.drain(..forgotten);
        self.former.retain(|text| !gained.contains(text));
        Self { position, transaction: transaction.to_owned(), parts, ..self }
    }

    /// Whether rows that were written before the change from `before` to `after`, which commits at
    /// `commit`, may have been read with a later meaning. A spelling that has no meaning at all
    /// raises an error when it is applied, so only one that was used again is a danger.
    pub fn may_have_misread(&self, before: &UserType, after: &UserType, commit: Lsn) -> bool {
        let old = || spellings(before.kind, &before.own_parts());
        let (lost, now) =
            (old().lacking_in(&after.own_parts()), spellings(before.kind, &self.parts));
        let has_new_meaning = |text: &String| {
            now.1.contains_key(text) && old().lacking_in(&self.parts).contains(text)
        };
        !lost.is_empty() && (self.reused >= commit || lost.iter().any(has_new_meaning))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pg::TableName;

    fn version(labels: &str) -> UserType {
        let member =
            |(id, name): (i64, &str)| TypeMember { id, name: name.into(), body: String::new() };
        let members = (1..).zip(labels.split(' ')).map(member).collect();
        UserType { oid: 1, name: TableName::new("s", "e"), kind: 'e', body: String::new(), members }
    }

    /// Whether a table that has yet to apply the first change needs a load after all of them.
    fn misreads(versions: &[&str]) -> bool {
        let versions: Vec<_> = versions.iter().map(|labels| version(labels)).collect();
        let first = Record::first(1, versions[0].own_parts(), Lsn(0), "");
        let last = versions[1..]
            .iter()
            .zip(1..)
            .fold(first, |record, (next, at)| record.next('e', next.own_parts(), Lsn(at), ""));
        last.may_have_misread(&versions[0], &versions[1], Lsn(1))
    }

    #[test]
    fn only_a_label_that_is_used_again_can_be_misread() {
        assert!(!misreads(&["a b", "a c", "a d", "a d e"]));
        assert!(misreads(&["a b", "a c", "a d", "a d b"]));
        assert!(misreads(&["a b", "a c", "a c b", "a c x"]));
        assert!(!misreads(&["a b", "a b c", "x b c", "x a c"]));
    }
}
