//! Carries commands from the other nodes to the leader, through the target.

use std::convert::Infallible;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_postgres::error::SqlState;
use tracing::{Instrument, error_span};

use super::report::Reply;
use super::{Admin, Command, Role};
use crate::control::requests::{self, Answer};
use crate::control::{ControlError, Term};
use crate::freshness::Setbacks;
use crate::pg::{Diagnostic, Endpoint};

#[derive(Serialize, Deserialize)]
struct Request {
    command: Command,
    /// The asking node has checked its rights.
    role: String,
}

/// Has the leader carry a command out.
pub async fn ask(primary: &Endpoint, command: Command, role: &str) -> Result<Reply, Diagnostic> {
    let failed = |message: String, hint: &str| {
        Diagnostic::new(SqlState::CONNECTION_FAILURE, message).with_hint(hint)
    };
    let look = match command.changes() {
        true => "SHOW TABLES and SHOW SETS tell whether it took effect.",
        false => "Check that the target runs, and try again.",
    };
    let request = serde_json::to_string(&Request { command, role: role.to_owned() })
        .expect("commands are plain data");
    let asked = async {
        Ok::<_, ControlError>(requests::ask(&primary.connect("console").await?, &request).await?)
    };
    match asked.await {
        Ok(Answer::Reply(reply)) => {
            serde_json::from_str(&reply).unwrap_or_else(|error| Err(unreadable(&error)))
        }
        Ok(Answer::NoLeader) => Err(failed(
            "no node leads, so the command was not run".into(),
            "Start a node on the target itself.",
        )),
        Ok(Answer::LeaderChanged) => {
            Err(failed("the leader was interrupted while it ran the command".into(), look))
        }
        Err(error) => Err(failed(
            format!("the leader cannot be asked, or has not answered, through the target: {error}"),
            look,
        )),
    }
}

impl Admin {
    /// Runs the other nodes' commands, for as long as this one leads.
    pub async fn serve_other_nodes(self, term: watch::Receiver<Term>) -> Infallible {
        let mut setbacks = Setbacks::default();
        loop {
            setbacks
                .pause_after(
                    "taking other nodes' commands",
                    self.serve_requests(term.clone()).await,
                )
                .await;
        }
    }

    async fn serve_requests(
        &self,
        mut term: watch::Receiver<Term>,
    ) -> Result<Infallible, ControlError> {
        let (session, mut running) =
            (Arc::new(self.target.connect("requests").await?), JoinSet::new());
        let epoch = term.borrow().epoch;
        requests::listen(&session, epoch).await?;
        loop {
            let epoch = term.borrow_and_update().epoch;
            for (id, request) in requests::take(&session, epoch).await? {
                let (admin, session) = (self.clone(), Arc::clone(&session));
                running.spawn(async move {
                    let reply = serde_json::to_string(&admin.answer(&request).await)
                        .expect("replies are plain data");
                    requests::reply(&session, id, &reply).await
                });
            }
            tokio::select! {
                _ = session.notification() => {}
                Ok(()) = term.changed() => {}
                Some(Ok(replied)) = running.join_next() => replied?,
            }
        }
    }

    async fn answer(&self, request: &str) -> Result<Reply, Diagnostic> {
        let Request { command, role } =
            serde_json::from_str(request).map_err(|error| unreadable(&error))?;
        // The lease comes before the engine has started.
        if self.role.clone().wait_for(|role| matches!(role, Role::Leader(_))).await.is_err() {
            return Err(Diagnostic::new(SqlState::CONNECTION_FAILURE, "the leader is stopping")
                .with_hint("Try again."));
        }
        self.execute(command, &role).instrument(error_span!("request", role)).await
    }
}

fn unreadable(error: &serde_json::Error) -> Diagnostic {
    Diagnostic::new(
        SqlState::PROTOCOL_VIOLATION,
        format!("the nodes do not understand each other: {error}"),
    )
    .with_hint("Run the same release on all nodes.")
}
