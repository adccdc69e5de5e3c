//! From a login to a relay.

use std::sync::Arc;

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{LASTING_WAIT, Relay, pid_in};
use crate::freshness::Reader;
use crate::pg::{Peer, frame};
use crate::proxy::Proxy;
use crate::proxy::doorbell::Doorbell;
use crate::proxy::inquiry::Inquiry;
use crate::proxy::login::NewBackend;
use crate::proxy::pool::{Newcomer, Tenant};
use crate::proxy::session::{Backend, Client, Pooled, Routed, Session};
use crate::proxy::socket::Socket;

/// Where a client's statements run.
pub enum Lodging<'a> {
    Own(NewBackend),
    Pooled(Newcomer<'a>),
}

impl<'a> Relay<'a> {
    pub fn new(
        proxy: &'a Proxy,
        client: Peer,
        lodging: Lodging<'a>,
        (role, address): (String, String),
        stop: CancellationToken,
        span: Span,
    ) -> Self {
        let (mut backend, mut tenant, mut pooled, mut unread) = (None, None, None, BytesMut::new());
        let (key, greeting, server, registers) = match lodging {
            Lodging::Own(own) => {
                let key = own.key();
                (backend, unread) = (Some(Socket::new(own.peer.stream)), own.peer.input);
                (key, own.greeting, own.server, own.registers)
            }
            Lodging::Pooled(Newcomer {
                member,
                imprint,
                greeting,
                server,
                registers,
                renaming,
            }) => {
                let length =
                    greeting.iter().find(|it| it.tag == b'K').map_or(8, |it| it.body.len());
                let mut key = Vec::from(proxy.cancels.make_up_pid());
                key.resize(length, 0);
                tenant = Some(Tenant::new(member, &proxy.catalog, imprint, pid_in(&key)));
                pooled = Some(Pooled::new(renaming));
                (key.into(), greeting, server, registers)
            }
        };
        let registration = proxy.cancels.register(&key);
        span.record("pid", pid_in(&key));
        let reader = Reader::new(backend.is_some().then(|| pid_in(&key)), role, address);
        let terms = proxy.terms.get();
        let mut register = terms.register;
        let initial =
            if proxy.is_routed() { terms.route.waitfordata } else { register.waitfordata };
        register.waitfordata = registers.waitfordata.unwrap_or(initial);
        register.max_staleness = registers.max_staleness.unwrap_or(register.max_staleness);
        register.acceleration = registers.acceleration.unwrap_or(register.acceleration);
        let mut session = Session::new(
            Client::new(register),
            Backend::new(server, key),
            proxy.memory.open_account(),
        );
        session.pooled = pooled;
        session.routed = proxy.router.as_ref().map(|router| Box::new(Routed::new(router.tally())));
        session.up.room().expect("it is empty").extend_from_slice(&client.input);
        session.down.inject().extend_from_slice(&client.output);
        let replies = session.down.room().expect("it is empty");
        for message in &greeting {
            let body = if message.tag == b'K' { &registration.key } else { &message.body };
            frame::put(replies, message.tag, &[body]);
        }
        replies.extend_from_slice(&unread);
        Self {
            proxy,
            session,
            reader: Arc::new(reader),
            is_diverted: false,
            client: Socket::new(client.stream),
            backend,
            tenant,
            pid: pid_in(&registration.key),
            registration,
            cancelling: None,
            inquiry: Inquiry::default(),
            stop: stop.cancelled_owned().boxed(),
            is_stopping: false,
            catalog_generation: 0,
            doorbell: Doorbell::new(),
            lasting: Box::pin(sleep(LASTING_WAIT)),
            grace: None,
            expects_answer: false,
            gives_way: false,
            span,
        }
    }
}
