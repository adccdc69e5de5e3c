//! What `freshgate check` says of a Citus cluster.

use crate::pg::{Diagnostic, Session, lagging_workers, quote_ident, quote_literal};
use crate::sync::model::Result;

const COORDINATOR: &str = "SELECT citus_is_coordinator() AS is_coordinator,
    has_function_privilege('recover_prepared_transactions()', 'EXECUTE') AS may_recover";

/// What each node answers to `$1`, the coordinator first.
const NODES: &str =
    "SELECT coalesce(nodename || ':' || nodeport, 'the coordinator'), success, result
    FROM run_command_on_all_nodes($1, give_warning_for_connection_errors => false)
    LEFT JOIN pg_dist_node USING (nodeid) ORDER BY groupid NULLS FIRST";

/// A worker computes its part of an answer under its own settings.
const ON_NODE: &str = "SELECT concat_ws(', ', 'TimeZone ' || current_setting('TimeZone'),
        'DateStyle ' || current_setting('DateStyle'), 'IntervalStyle ' || current_setting('IntervalStyle'),
        'encoding ' || current_setting('server_encoding'), 'collation ' || datcollate)
    FROM pg_catalog.pg_database WHERE datname = current_database()";

/// The privileges of our role that a worker does not get as it joins, in the words of GRANT.
const PRIVILEGES: &str = "SELECT concat_ws(E'\\n',
    CASE WHEN has_database_privilege(current_database(), 'CREATE') THEN format('CREATE ON DATABASE %I', current_database()) END,
    CASE WHEN has_parameter_privilege('session_replication_role', 'SET') THEN 'SET ON PARAMETER session_replication_role' END)";

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// Warnings of what changes answers.
    pub differences: Vec<Diagnostic>,
    pub workers: usize,
}

/// `role` is the session's.
pub async fn findings(session: &Session, role: &str) -> Result<Findings> {
    let (mut found, facts) = (Findings::default(), session.query_one(COORDINATOR, &[]).await?);
    if !facts.get::<_, bool>("is_coordinator") {
        let why = "the target is a worker of a Citus cluster";
        found.problems.push(Diagnostic::unready(why, "Point --target at the coordinator."));
        return Ok(found);
    }
    found.problems.extend(lagging_workers(session).await?);
    if !facts.get::<_, bool>("may_recover") {
        found.warnings.push(Diagnostic::unready(
            "after a crash in the Citus cluster, synchronization may pause for citus.recover_2pc_interval",
            format!(
                "On the coordinator, run: GRANT EXECUTE ON FUNCTION recover_prepared_transactions() TO {}",
                quote_ident(role)
            ),
        ));
    }
    let nodes = session.query(NODES, &[&ON_NODE]).await?;
    let usual = nodes.first().filter(|node| node.get(1)).map(|node| node.get::<_, &str>(2));
    for node in &nodes {
        let (name, has_answered, answer): (&str, bool, &str) =
            (node.get(0), node.get(1), node.get(2));
        if !has_answered {
            found.problems.push(Diagnostic::unready(
                format!("the coordinator cannot use its node {name}: {answer}"),
                format!("Start it, and let the role {role} log in to it from every node."),
            ));
        } else if let Some(usual) = usual.filter(|usual| *usual != answer) {
            let why = format!("the worker {name} is not set up as the coordinator is");
            found.differences.push(
                Diagnostic::unready(why, "Give it the coordinator's settings and locale.")
                    .with_detail(format!("It has {answer}. The coordinator has {usual}.")),
            );
        }
    }
    found.workers = nodes.len().saturating_sub(1);
    found.problems.extend(lacking_privileges(session, role).await?);
    Ok(found)
}

async fn lacking_privileges(session: &Session, role: &str) -> Result<Vec<Diagnostic>> {
    let nodes = session.query(NODES, &[&PRIVILEGES]).await?;
    let granted =
        Vec::from_iter(nodes.iter().filter(|it| it.get(1)).map(|it| it.get::<_, &str>(2)));
    let on_coordinator = granted.first().into_iter().flat_map(|all| all.lines());
    let lacking = on_coordinator.filter(|it| granted.iter().any(|on_node| !on_node.contains(it)));
    let problem = |privilege: &str| {
        let mut grant = format!("GRANT {privilege} TO {}", quote_ident(role));
        // Citus does not pass this one on.
        if privilege.starts_with("SET") {
            grant = format!("SELECT run_command_on_workers({})", quote_literal(&grant));
        }
        let why = format!("on a worker, the target's role lacks the privilege {privilege}");
        Diagnostic::unready(why, format!("On the coordinator, run: {grant}"))
    };
    Ok(lacking.map(problem).collect())
}
