//! Connection strings, with psql as the oracle: one that psql accepts connects, and one that asks for
//! protection gets it or is refused.

mod certificates;
mod parameters;
mod serving;
mod tls;

use tempfile::TempDir;

use crate::support::{Cluster, ClusterBuilder, Sql, binary, psql, run_command};

/// Each role gets in by one way only, so a login shows which way was taken.
const HBA: &[&str] = &[
    "hostssl all secured 127.0.0.1/32 trust",
    "hostnossl all plain 127.0.0.1/32 trust",
    "hostssl all certified 127.0.0.1/32 cert",
    "host all scram 127.0.0.1/32 scram-sha-256",
    "host all hashed 127.0.0.1/32 md5",
    "host all cleartext 127.0.0.1/32 password",
    "local all scram scram-sha-256",
    "host all secured,plain,certified,near all reject",
];

const ROLES: &str = "CREATE ROLE secured LOGIN SUPERUSER; CREATE ROLE plain LOGIN SUPERUSER;
    CREATE ROLE certified LOGIN SUPERUSER; CREATE ROLE near LOGIN;
    CREATE ROLE scram LOGIN SUPERUSER PASSWORD 'secret';
    CREATE ROLE cleartext LOGIN PASSWORD 'secret';
    SET password_encryption = md5; CREATE ROLE hashed LOGIN PASSWORD 'secret'";

/// A server with [`HBA`] that presents `server.crt` of `files`, and trusts their `root.crt`.
fn with_tls(files: &TempDir) -> ClusterBuilder {
    let builder = Cluster::builder().setting("ssl", "on").setting("ssl_ca_file", "root.crt");
    let builder = HBA.iter().fold(builder, |builder, line| builder.hba(line));
    ["server.crt", "server.key", "root.crt"].into_iter().fold(builder, |builder, name| {
        builder.file(name, std::fs::read(files.path().join(name)).unwrap())
    })
}

/// Tries strings on one server, in a directory that is also the home directory.
struct Trial {
    server: Cluster,
    files: TempDir,
    version: u32,
}

/// What psql does with a string.
#[derive(Clone, Copy)]
enum Psql {
    Agrees,
    /// Older ones do not know the parameter.
    AgreesSince(u32),
    /// As docs/connections.md lists.
    Differs,
}

const CONNECTS: Result<(), &str> = Ok(());

impl Trial {
    async fn start(server: ClusterBuilder, files: TempDir) -> Self {
        let server = server.start().await;
        let client = server.connect().await;
        client.run(ROLES).await;
        let version = client.value("SELECT current_setting('server_version_num')::int / 10000");
        Self { version: version.await.parse().unwrap(), server, files }
    }

    async fn all(&self, psql: Psql, cases: &[(&str, Result<(), &str>)]) {
        for (case, expected) in cases {
            self.one(psql, case, *expected).await;
        }
    }

    /// `case` has parameters, and variables in capitals. A refusal must have the expected words.
    async fn one(&self, oracle: Psql, case: &str, expected: Result<(), &str>) {
        let (text, env) = self.prepare(case);
        let connects = expected.is_ok();
        let of_psql = match oracle {
            Psql::AgreesSince(version) if self.version < version => None,
            Psql::Agrees | Psql::AgreesSince(_) => Some(connects),
            Psql::Differs => Some(!connects),
        };
        if let Some(connects) = of_psql {
            let mut psql = psql(&text);
            let output = run_command(psql.envs(env.clone()).current_dir(&self.files), "").await;
            assert_eq!(output.code == Some(0), connects, "psql, with {case}: {output:?}");
        }
        let said = self.ours(case).await;
        let words = expected.err().unwrap_or("Freshgate has not run on this target yet");
        assert!(said.contains(words) && !said.contains("secret"), "{case}: {said}");
    }

    /// What a command says that does nothing but log in to the target and look.
    async fn ours(&self, case: &str) -> String {
        let (text, env) = self.prepare(case);
        let mut command = binary();
        command.args(["triggers", "--source", &text, "--target", &text]);
        run_command(command.envs(env).current_dir(&self.files), "").await.failure()
    }

    fn prepare(&self, case: &str) -> (String, Vec<(String, String)>) {
        let (home, port) = (self.files.path().display(), self.server.port());
        let defaults = format!("HOME={home} PGHOST=127.0.0.1 PGPORT={port} PGUSER=postgres");
        let words = defaults.split(' ').chain(["dbname=app"]).chain(case.split(' '));
        let (variables, parameters): (Vec<_>, Vec<_>) =
            words.partition(|word| word.starts_with(char::is_uppercase));
        let pairs = variables.iter().map(|word| word.split_once('=').unwrap());
        (parameters.join(" "), pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Runs shell commands in the home directory.
    async fn shell(&self, script: &str) {
        certificates::shell(&self.files, script).await;
    }

    /// Has the server present another certificate for the same key.
    async fn present(&mut self, name: &str) {
        self.server.write_file("server.crt", std::fs::read(self.files.path().join(name)).unwrap());
        self.server.restart().await;
    }
}
