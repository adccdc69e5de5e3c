//! What routing needs of a session, from the moment that a read is detained until that is settled.

use std::sync::Arc;

use postgres_protocol::message::frontend;

use super::{Departure, Homecoming, Routed, Script, Why};
use crate::pg::Diagnostic;
use crate::pg::frame;
use crate::proxy::session::hold::cancelled;
use crate::proxy::session::named::Name;
use crate::proxy::session::owed::{Owed, Reply};
use crate::proxy::session::state::FirstSnapshot;
use crate::proxy::session::{Session, stand_in};
use crate::sql::Isolation;

impl Session {
    pub fn routed(&mut self) -> &mut Routed {
        self.routed.as_mut().expect("only a routed session has departures")
    }

    /// Settle it with [`Self::stay`], [`Self::refuse`] or [`Self::come_home`].
    pub fn take_departure(&mut self) -> Option<Box<Departure>> {
        self.routed().departure.take()
    }

    /// The answer goes to [`Routed::environment`]. In a pool, connect first.
    pub fn ask_environment(&mut self, sql: &str) {
        self.backend.ask_environment(sql, &mut self.up);
        self.pooled.iter_mut().for_each(|pooled| pooled.is_wanted = false);
    }

    /// Takes note of the level of the open transaction, if there is one.
    pub fn learn_isolation(&mut self, level: Isolation) {
        if self.is_in_transaction() {
            self.client.learn_isolation(level, true);
        }
    }

    /// The read runs at home. It `is_harmless` if it is proven to change nothing there.
    pub fn stay(&mut self, departure: &Departure, why: Why, is_harmless: bool) {
        if self.hold.free() {
            return self.refuse(departure, None, cancelled());
        }
        let position = self.up.position();
        self.routed().keep(departure, position, why, is_harmless);
    }

    /// The read runs nowhere.
    pub fn refuse(&mut self, departure: &Departure, why: Option<Why>, error: Diagnostic) {
        self.hold.free();
        departure.sets.iter().for_each(|set| self.client.assign(Some(*set)));
        let routed = self.routed();
        routed.refusal = Some(Box::new(error));
        if let Some(why) = why {
            routed.last = why;
            routed.tally.iter().for_each(|tally| tally.count_refusal(why));
        }
    }

    /// The read has run on a replica.
    pub fn come_home(
        &mut self,
        departure: &Departure,
        Homecoming { has_parsed, has_failed, is_timed }: Homecoming,
    ) {
        self.hold.free();
        self.up.discard(departure.bytes);
        let in_block = self.client.state().transaction.in_block;
        let routed = self.routed();
        departure.statements.iter().skip(1).for_each(|_| routed.count(Why::Command));
        routed.count(Why::Eligible);
        routed.trail.transaction.has_read_elsewhere |= in_block;
        if !matches!(departure.script, Ok(Script::Run { has_parse: false, .. })) {
            routed.is_unnamed_away = true;
            self.client.forget_unnamed();
        }
        if has_parsed {
            self.client.succeed(Reply::Parse(Name::EMPTY, Arc::clone(&departure.reads[0])).into());
        }
        departure.sets.iter().for_each(|set| self.client.assign(Some(*set)));
        let reply = Reply::Statement { command: departure.reads[0].command.clone(), quiet: false };
        self.client
            .succeed(Owed { first_snapshot: Some(FirstSnapshot::UNCHECKED), ..reply.into() });

        let aborts = has_failed && in_block;
        if aborts {
            stand_in::put_refusal(false, self.up.inject());
            self.backend.expect(Reply::Abort.into());
        }
        // The read has taken the place of the unnamed portal, which may have rows left.
        let unnamed = Name::EMPTY;
        let closes = in_block
            && !aborts
            && self.backend.portal(&unnamed).is_some_and(|it| it.statement.shape().is_some());
        if closes {
            frame::put(self.up.inject(), b'C', &[b"P\0"]);
            self.backend.expect(Reply::Portal.into());
        }
        if departure.is_answered_by_ready && (aborts || closes || is_timed) {
            frontend::sync(self.up.inject());
            self.backend.expect(Reply::Sync.into());
        } else if departure.is_answered_by_ready {
            let status = if in_block { b'T' } else { b'I' };
            frame::put(self.down.inject(), b'Z', &[&[status]]);
            self.client.ready(status);
        }
    }
}
