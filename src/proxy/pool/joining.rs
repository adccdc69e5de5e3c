//! A client's login, which makes it a member of its role's pool.

use std::sync::Arc;

use super::connection::State;
use super::imprint::Imprint;
use super::member::{APPLICATION_NAME, Member, enlist};
use super::pools::Pools;
use crate::limits::Seat;
use crate::pg::frame::Frame;
use crate::pg::{Peer, ServerRun};
use crate::proxy::login::startup::Startup;
use crate::proxy::login::{self, LoginError, Proof};
use crate::proxy::{Proxy, Terms};
use crate::sql::Registers;

/// A client that has logged in.
pub struct Newcomer<'a> {
    pub member: Member<'a>,
    pub imprint: Imprint,
    pub greeting: Vec<Frame>,
    pub server: ServerRun,
    pub registers: Registers,
    /// The reports of the `application_name` that its connections have by default, and of its own.
    pub renaming: Option<[Box<[u8]>; 2]>,
}

/// Logs `client` in to the target like any other. The pool gets that connection, if it can use it.
pub async fn join<'a>(
    (proxy, pools): (&'a Proxy, &'a Pools),
    terms: &Terms,
    client: (&mut Peer, &Seat),
    startup: &Startup,
) -> Result<(Newcomer<'a>, Option<Arc<Proof>>), LoginError> {
    let (options, (startup, name)) = (startup.registers()?, startup.anonymous());
    let (backend, proof) = login::place(proxy, terms, client, &startup, options).await?;
    let proof = proof.map(Arc::new);
    let (greeting, registers) = (backend.greeting.clone(), backend.registers);
    let connection = enlist(backend, &startup, proxy.home.side()).await?;
    let State { server, role, ref imprint, .. } = *connection.state;
    let renaming = name.as_ref().and_then(|name| rename(&greeting, name));
    let name = name.as_deref().map(hex::encode);
    let (mut imprint, mut values) = (imprint.clone(), imprint.values().clone());
    values.extend(name.clone().map(|name| (APPLICATION_NAME.into(), name)));
    imprint.set_values(&values);

    let pool = pools.join((startup.user(), role));
    let member = Member { pools, pool, startup, name, role: Some(role) };
    let surplus = {
        let mut books = member.pool.books();
        if proof.is_some() {
            books.set_proof(proof.clone());
        }
        books.ledger.adopt(connection.state.imprint.clone(), connection)
    };
    if let Some(surplus) = surplus {
        surplus.close().await;
    }
    Ok((Newcomer { member, imprint, greeting, server, registers, renaming }, proof))
}

/// The report of `application_name` in `greeting`, and one of `name`.
fn rename(greeting: &[Frame], name: &[u8]) -> Option<[Box<[u8]>; 2]> {
    let label = [APPLICATION_NAME.as_bytes(), b"\0"].concat();
    let report = greeting.iter().find(|it| it.tag == b'S' && it.body.starts_with(&label))?;
    Some([report.body[..].into(), [&label, name, b"\0"].concat().into()])
}
