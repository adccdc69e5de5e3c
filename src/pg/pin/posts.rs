//! One kept connection to each host, for our questions about servers and other connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::Pin;
use super::choice::FIND_ALL;
use crate::pg::session::connect_error;
use crate::pg::{ConnectError, ServerRun, Session};

pub const PURPOSE: &str = "lookout";
/// A kept connection that takes longer over an answer is replaced.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Post {
    session: Mutex<Option<Arc<Session>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Pin {
    /// Asks the chosen server for one row, over a connection that has no deadline of its own.
    pub(super) async fn ask_chosen(
        &self,
        question: &'static str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Row, ConnectError> {
        self.ask(self.endpoint.host(), question, values).await
    }

    /// A kept connection that fails or is silent is replaced, and the question asked once more.
    pub(super) async fn ask(
        &self,
        host: usize,
        question: &'static str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Row, ConnectError> {
        let post = &self.posts[host];
        let kept = || {
            let is_right = |it: &Arc<Session>| self.is_post_of(host, it.server);
            post.session.lock().clone().filter(is_right)
        };
        if let Some(session) = kept() {
            if let Ok(Ok(answer)) = timeout(PATIENCE, query(&session, question, values)).await {
                return Ok(answer);
            }
            post.session.lock().take_if(|kept| Arc::ptr_eq(kept, &session));
        }
        let one_at_a_time = post.connecting.lock().await;
        let session = match kept() {
            Some(session) => session,
            None => {
                post.session.lock().take();
                let session = self.man_post(host).await?;
                Arc::clone(post.session.lock().insert(Arc::new(session)))
            }
        };
        drop(one_at_a_time);
        query(&session, question, values).await.map_err(connect_error)
    }

    /// A balancer may lead a post to another server than the chosen one.
    fn is_post_of(&self, host: usize, run: ServerRun) -> bool {
        self.endpoint.host_count() > 1 && host != self.endpoint.host() || self.choice.lock().is(run)
    }

    async fn man_post(&self, host: usize) -> Result<Session, ConnectError> {
        let any_server = self.endpoint.any_server();
        for _ in 0..FIND_ALL {
            let landing = self.inquiry(host).land(&any_server, PURPOSE).await?;
            if self.is_post_of(host, landing.server.run) {
                return Ok(landing.session);
            } else if !self.choice.lock().is_balanced {
                break;
            }
        }
        Err(io::Error::other("the address leads to another server").into())
    }
}

async fn query(
    session: &Session,
    question: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Row, tokio_postgres::Error> {
    session.query_one(&session.prepare_once(question).await?, values).await
}
