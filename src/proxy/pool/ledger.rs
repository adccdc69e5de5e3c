//! One role's connections, and the line for them. No I/O.
//!
//! The invariant: nobody stands in line while a connection that could serve them is idle, or while
//! one may be opened for them. Clients are served in order, but for this: a connection that the first
//! cannot use goes to a later one, a limited number of times, before it is replaced for the first.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::imprint::{Handover, Imprint, Profile};

/// How far down the line to look for a client that an idle connection fits.
const LOOK_AHEAD: usize = 64;
/// How long no connection is opened after the server had no room for one.
const RESPITE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub size: usize,
    pub line: usize,
    pub patience: Duration,
    pub idleness: Duration,
}

/// With either, the client's place in the pool is taken until [`Ledger::give_back`].
pub enum Grant<C> {
    Idle(C),
    /// It may open a connection, once it has closed this one.
    Open(Option<C>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    LineIsFull,
    Timeout,
    /// No connection can serve it, and none can be opened.
    Stranded,
}

pub type Verdict<C> = Result<Grant<C>, Refusal>;

struct Idle<C> {
    imprint: Imprint,
    connection: C,
    since: Instant,
}

struct Lent {
    number: u64,
    /// Its client's, which has all the marks that the connection has.
    imprint: Imprint,
    is_open: bool,
    is_pinned: bool,
}

struct Waiter<C> {
    number: u64,
    imprint: Imprint,
    since: Instant,
    passed_over: usize,
    verdict: oneshot::Sender<Verdict<C>>,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub in_use: usize,
    pub idle: usize,
    pub pinned: usize,
    pub waiting: usize,
    pub longest_wait: Duration,
}

pub struct Ledger<C> {
    pub limits: Limits,
    /// Whether we can log in without a client.
    pub has_proof: bool,
    pub clients: usize,
    full_until: Option<Instant>,
    /// From the oldest to the newest.
    idle: Vec<Idle<C>>,
    lent: Vec<Lent>,
    /// In the order of their numbers.
    line: VecDeque<Waiter<C>>,
    last_number: u64,
}

impl<C> Ledger<C> {
    pub fn new(limits: Limits) -> Self {
        let (has_proof, clients, full_until, idle, lent, line, last_number) = Default::default();
        Self { limits, has_proof, clients, full_until, idle, lent, line, last_number }
    }

    /// A place in the line, which is also the number of the lease that it leads to.
    pub fn draw_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// The client must take its verdict, or [`Self::leave`].
    pub fn ask(
        &mut self,
        number: u64,
        imprint: &Imprint,
        since: Instant,
    ) -> oneshot::Receiver<Verdict<C>> {
        let (verdict, delivered) = oneshot::channel();
        if self.line.is_empty()
            && let Some(grant) = self.grant(imprint)
        {
            self.lend(number, imprint.clone(), grant, verdict);
        } else if self.line.len() >= self.limits.line && number == self.last_number {
            verdict.send(Err(Refusal::LineIsFull)).ok();
        } else {
            let (imprint, passed_over) = (imprint.clone(), 0);
            let ahead = self.line.iter().rposition(|waiter| waiter.number < number);
            let place = ahead.map_or(0, |ahead| ahead + 1);
            self.line.insert(place, Waiter { number, imprint, since, passed_over, verdict });
            self.serve();
        }
        delivered
    }

    pub fn leave(&mut self, number: u64) {
        if let Ok(place) = self.line.binary_search_by_key(&number, |waiter| waiter.number) {
            self.line.remove(place);
        }
    }

    pub fn has_line(&self) -> bool {
        !self.line.is_empty()
    }

    /// Ends a lease. Returns the connection if the pool has too many.
    pub fn give_back(&mut self, number: u64, connection: Option<(Imprint, C)>) -> Option<C> {
        if let Some(index) = self.lent.iter().position(|lent| lent.number == number) {
            self.lent.swap_remove(index);
        }
        let surplus = connection.and_then(|(imprint, connection)| {
            let is_kept = self.total() < self.limits.size || self.is_indispensable(&imprint);
            self.keep_if(is_kept, imprint, connection)
        });
        self.serve();
        surplus
    }

    /// Takes the connection that a login has made, if that helps. Returns the one to close.
    pub fn adopt(&mut self, imprint: Imprint, connection: C) -> Option<C> {
        let mut surplus = None;
        if self.total() >= self.limits.size {
            // Without a proof, logins are all that shares the pool out among the profiles.
            let share = match (self.can_serve(&imprint), self.has_proof) {
                (false, _) => 0,
                (true, false) => self.count(imprint.profile()) + 1,
                (true, true) => return Some(connection),
            };
            let shares =
                self.idle.iter().map(|idle| self.count(idle.imprint.profile())).enumerate();
            let richest = shares.rev().max_by_key(|(_, count)| *count);
            let least = share.max(usize::from(!self.has_proof));
            surplus = richest
                .filter(|(_, count)| *count > least)
                .map(|(index, _)| self.idle.remove(index).connection);
        }
        let is_kept =
            surplus.is_some() || self.total() < self.limits.size || self.is_indispensable(&imprint);
        let surplus = self.keep_if(is_kept, imprint, connection).or(surplus);
        self.serve();
        surplus
    }

    pub fn set_pinned(&mut self, number: u64, is_pinned: bool) {
        let lent = self.lent.iter_mut().filter(|lent| lent.number == number);
        lent.for_each(|lent| lent.is_pinned = is_pinned);
    }

    /// Opens no connection for a moment.
    pub fn pause(&mut self) {
        self.full_until = Some(Instant::now() + RESPITE);
    }

    /// Takes note that the lease's client has closed or opened its connection.
    pub fn set_open(&mut self, number: u64, is_open: bool) {
        self.lent
            .iter_mut()
            .filter(|lent| lent.number == number)
            .for_each(|it| it.is_open = is_open);
    }

    /// Whether `client` has a connection to wait for.
    pub fn has_open_one_for(&self, client: &Imprint) -> bool {
        let may_fit = |lent: &Lent| lent.is_open && lent.imprint.profile() == client.profile();
        self.best_idle(client).is_some() || self.lent.iter().any(may_fit)
    }

    /// Gives up the oldest idle connection, if another can be had later.
    pub fn shed(&mut self) -> Option<C> {
        let is_spare =
            |idle: &Idle<C>| self.is_renewable() || self.count(idle.imprint.profile()) > 1;
        let index = self.idle.iter().position(is_spare)?;
        Some(self.idle.remove(index).connection)
    }

    /// Lets time pass, and returns the connections to close. Without a proof, none that is sound is
    /// closed while the pool has clients.
    pub fn sweep(&mut self, now: Instant, mut is_sound: impl FnMut(&mut C) -> bool) -> Vec<C> {
        let (Limits { size, patience, idleness, .. }, may_close) =
            (self.limits, self.is_renewable());
        let is_done = |idle: &mut Idle<C>| {
            !is_sound(&mut idle.connection) || may_close && now > idle.since + idleness
        };
        let mut closed = Vec::from_iter(self.idle.extract_if(.., is_done).map(|it| it.connection));
        while self.total() > size
            && let Some(connection) = self.shed()
        {
            closed.push(connection);
        }
        self.full_until.take_if(|until| now >= *until);
        self.serve();
        let refusal = |waiter: &Waiter<C>| match () {
            () if !self.has_proof && !self.has_open_one_for(&waiter.imprint) => {
                Some(Refusal::Stranded)
            }
            () => (now > waiter.since + patience).then_some(Refusal::Timeout),
        };
        let refusals = Vec::from_iter(self.line.iter().map(refusal));
        for (waiter, refusal) in std::mem::take(&mut self.line).into_iter().zip(refusals) {
            match refusal {
                Some(refusal) => _ = waiter.verdict.send(Err(refusal)),
                None => self.line.push_back(waiter),
            }
        }
        closed
    }

    pub fn counts(&self) -> Counts {
        let pinned = self.lent.iter().filter(|lent| lent.is_pinned).count();
        let longest_wait = self.line.front().map(|waiter| waiter.since.elapsed());
        Counts {
            in_use: self.lent.len() - pinned,
            idle: self.idle.len(),
            pinned,
            waiting: self.line.len(),
            longest_wait: longest_wait.unwrap_or_default(),
        }
    }

    pub fn total(&self) -> usize {
        self.idle.len() + self.lent.len()
    }

    fn serve(&mut self) {
        while let Some(place) = self.next_in_line()
            && let Some(Waiter { number, imprint, verdict, .. }) = self.line.remove(place)
        {
            let grant = self.grant(&imprint).expect("it was chosen for that");
            self.lend(number, imprint, grant, verdict);
        }
    }

    /// The place in line of the client to serve next.
    fn next_in_line(&mut self) -> Option<usize> {
        if self.has_vacancy() {
            return self.has_line().then_some(0);
        }
        let reach = match self.can_open() {
            _ if self.idle.is_empty() => return None,
            true if self.line.front()?.passed_over >= 2 * self.limits.size => 1,
            true => LOOK_AHEAD,
            false => usize::MAX,
        };
        let fitting =
            self.line.iter().take(reach).position(|it| self.best_idle(&it.imprint).is_some());
        let chosen = fitting.or(self.can_open().then_some(0))?;
        self.line.front_mut()?.passed_over += 1;
        Some(chosen)
    }

    fn grant(&mut self, imprint: &Imprint) -> Option<Grant<C>> {
        Some(match self.best_idle(imprint) {
            Some((Handover::Eviction, _)) | None if self.has_vacancy() => Grant::Open(None),
            Some((_, index)) => Grant::Idle(self.idle.remove(index).connection),
            None if self.can_open() => Grant::Open(Some(self.shed()?)),
            None => return None,
        })
    }

    fn lend(
        &mut self,
        number: u64,
        imprint: Imprint,
        grant: Grant<C>,
        verdict: oneshot::Sender<Verdict<C>>,
    ) {
        let is_open = matches!(grant, Grant::Idle(_));
        self.lent.push(Lent { number, imprint, is_open, is_pinned: false });
        verdict.send(Ok(grant)).ok();
    }

    /// Of equals, the newest, so that those which are not needed grow old. But the oldest is evicted.
    fn best_idle(&self, client: &Imprint) -> Option<(Handover, usize)> {
        let fitting = self
            .idle
            .iter()
            .enumerate()
            .filter_map(|(index, idle)| Some((idle.imprint.handover_to(client)?, index)));
        fitting.min_by_key(|&(handover, index)| {
            (handover, if handover == Handover::Eviction { index } else { !index })
        })
    }

    fn keep_if(&mut self, is_kept: bool, imprint: Imprint, connection: C) -> Option<C> {
        if !is_kept {
            return Some(connection);
        }
        self.idle.push(Idle { imprint, connection, since: Instant::now() });
        None
    }

    /// Without a proof, the only connection for some clients is kept even beyond the pool's size.
    fn is_indispensable(&self, imprint: &Imprint) -> bool {
        !self.has_proof && !self.can_serve(imprint) && self.total() < 2 * self.limits.size
    }

    fn can_serve(&self, client: &Imprint) -> bool {
        self.imprints().any(|imprint| imprint.handover_to(client).is_some())
    }

    fn count(&self, profile: Profile) -> usize {
        self.imprints().filter(|imprint| imprint.profile() == profile).count()
    }

    fn imprints(&self) -> impl Iterator<Item = &Imprint> {
        let unpinned = self.lent.iter().filter(|it| !it.is_pinned).map(|it| &it.imprint);
        self.idle.iter().map(|it| &it.imprint).chain(unpinned)
    }

    /// Whether no client depends on the connections that there are.
    fn is_renewable(&self) -> bool {
        self.has_proof || self.clients == 0
    }

    fn can_open(&self) -> bool {
        self.has_proof && self.full_until.is_none()
    }

    fn has_vacancy(&self) -> bool {
        self.can_open() && self.total() < self.limits.size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    fn imprint(profile: u8) -> Imprint {
        let mut imprint = Imprint::default();
        imprint.set_profile([profile; 32]);
        imprint
    }

    /// Each connection is the number of its profile.
    fn ledger(size: usize, has_proof: bool, logins: &[u8]) -> Ledger<u8> {
        let mut ledger =
            Ledger::new(Limits { size, line: 100, patience: PATIENCE, idleness: PATIENCE });
        (ledger.has_proof, ledger.clients) = (has_proof, 1);
        logins.iter().for_each(|profile| _ = ledger.adopt(imprint(*profile), *profile));
        ledger
    }

    fn join_line(ledger: &mut Ledger<u8>, profile: u8) -> (u64, oneshot::Receiver<Verdict<u8>>) {
        let number = ledger.draw_number();
        (number, ledger.ask(number, &imprint(profile), Instant::now()))
    }

    #[test]
    fn a_client_that_needs_a_new_connection_is_passed_only_so_often() {
        let mut ledger = ledger(1, true, &[1]);
        let (mut holder, mut verdict) = join_line(&mut ledger, 1);
        assert!(matches!(verdict.try_recv(), Ok(Ok(Grant::Idle(1)))));
        let (_, mut odd) = join_line(&mut ledger, 2);
        let mut others = [(); 3].map(|()| join_line(&mut ledger, 1));
        for (number, verdict) in &mut others[..2] {
            ledger.give_back(holder, Some((imprint(1), 1)));
            assert!(matches!(verdict.try_recv(), Ok(Ok(Grant::Idle(1)))));
            holder = *number;
        }
        ledger.give_back(holder, Some((imprint(1), 1)));
        assert!(matches!(odd.try_recv(), Ok(Ok(Grant::Open(Some(1))))));
        assert_eq!((ledger.total(), ledger.counts().waiting), (1, 1));
    }

    #[test]
    fn without_a_proof_logins_share_the_pool_out() {
        let profiles =
            |ledger: Ledger<u8>| Vec::from_iter(ledger.idle.iter().map(|it| it.connection));
        assert_eq!(profiles(ledger(4, false, &[1, 1, 1, 1, 1, 2, 2, 2])), [1, 1, 2, 2]);
        assert_eq!(profiles(ledger(2, false, &[1, 2, 3, 4, 5])), [1, 2, 3, 4]);
        assert_eq!(profiles(ledger(2, true, &[1, 1, 2, 2, 3])), [2, 3]);
    }

    #[test]
    fn without_a_proof_no_sound_connection_is_closed_while_there_are_clients() {
        let (mut ledger, later) = (ledger(2, false, &[1, 2]), Instant::now() + 2 * PATIENCE);
        assert_eq!(ledger.sweep(later, |connection| *connection == 1), [2]);
        let (_, mut stranded) = join_line(&mut ledger, 2);
        assert!(ledger.sweep(Instant::now(), |_| true).is_empty());
        assert!(matches!(stranded.try_recv(), Ok(Err(Refusal::Stranded))));
        ledger.clients = 0;
        assert_eq!(ledger.sweep(later, |_| true), [1]);
    }
}
