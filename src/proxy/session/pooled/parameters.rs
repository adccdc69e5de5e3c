//! The settings that a backend reports, as a connection has them or as a client has been told.

use std::sync::Arc;

use crate::pg::frame::Fields;

/// The bodies of the latest ParameterStatus messages.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Parameters(Arc<Vec<Box<[u8]>>>);

impl Parameters {
    /// Returns the body that it replaces.
    pub fn set(&mut self, body: &[u8]) -> Option<Box<[u8]>> {
        let all = Arc::make_mut(&mut self.0);
        match all.iter_mut().find(|old| Fields(old).text() == Fields(body).text()) {
            Some(old) => Some(std::mem::replace(old, body.into())),
            None => {
                all.push(body.into());
                None
            }
        }
    }

    /// The bodies that bring a client from `told` to these.
    pub(super) fn changes_from<'a>(&'a self, told: &'a Self) -> impl Iterator<Item = &'a [u8]> {
        let all = if self == told { &[][..] } else { &self.0 };
        all.iter().filter(|body| !told.0.contains(body)).map(|body| &**body)
    }
}
