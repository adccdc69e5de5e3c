//! The settings that a backend reports, as a connection has them or as a client has been told.

use std::cmp::Ordering;
use std::sync::Arc;

use bytes::BytesMut;

use crate::pg::frame::{self, Fields};
use crate::proxy::pipe::Pipe;

/// The bodies of the latest ParameterStatus messages.
#[derive(Clone, Default)]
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

    pub(super) fn become_like(&mut self, other: &Self) {
        if !Arc::ptr_eq(&self.0, &other.0) {
            self.clone_from(other);
        }
    }

    /// Feeds `down` the messages that bring a client from `told` to these.
    pub(super) fn tell(&mut self, told: &mut Self, down: &mut Pipe) {
        if !share_if_equal(&mut self.0, &mut told.0) {
            let mut reports = BytesMut::new();
            let changed = self.0.iter().filter(|body| !told.0.contains(body));
            changed.for_each(|body| frame::put(&mut reports, b'S', &[body]));
            down.feed(&reports);
        }
    }
}

/// If the two are equal, makes them one. All that are equal then end up as the same one, and are
/// compared by their address alone.
pub fn share_if_equal<T: Eq>(one: &mut Arc<T>, other: &mut Arc<T>) -> bool {
    let is_equal = one == other;
    match Arc::as_ptr(one).cmp(&Arc::as_ptr(other)) {
        Ordering::Less if is_equal => *other = Arc::clone(one),
        Ordering::Greater if is_equal => *one = Arc::clone(other),
        _ => {}
    }
    is_equal
}
