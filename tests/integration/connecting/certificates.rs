//! Certificates made by the `openssl` program, in the ways that PostgreSQL's manual teaches.

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::run_command;

/// `issue NAME COMMON_NAME ISSUER [EXTENSION]` certifies `server.key`, which all but the authorities
/// share. Without an extension, OpenSSL before 3.2 makes X.509 version 1.
const FUNCTIONS: &str = r#"
issue() {
    printf '%s\n' "${4:-}" >extension
    openssl req -new -key server.key -subj "/CN=$2" |
        openssl x509 -req -text -days 2 -CA "$3.crt" -CAkey "$3.key" -CAcreateserial \
            ${4:+-extfile extension} ${PSS:+-sigopt rsa_padding_mode:pss} -out "$1.crt"
}
authority() { openssl ca -config ca.cnf -cert root.crt -keyfile root.key "$@"; }
"#;

const FIRST: &str = r"
openssl req -new -x509 -days 2 -nodes -text -out root.crt -keyout root.key -subj /CN=root
openssl req -new -x509 -days 2 -nodes -text -out own.crt -keyout server.key -subj /CN=127.0.0.1
issue server 127.0.0.1 root
issue client certified root
touch index
printf '[ca]\ndefault_ca=d\n[d]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=2\n' >ca.cnf
authority -gencrl -out empty.crl
authority -revoke server.crt
authority -gencrl -out revoked.crl
";

/// `root.crt`, which has issued `server.crt` and `client.crt`; the self-signed `own.crt`; and the
/// lists `empty.crl` and `revoked.crl`, which revokes `server.crt`.
pub async fn make() -> TempDir {
    let files = TempDir::new().unwrap();
    shell(&files, FIRST).await;
    files
}

pub async fn shell(files: &TempDir, script: &str) {
    let script = format!("umask 077\n{FUNCTIONS}{script}");
    run_command(Command::new("sh").args(["-ec", &script]).current_dir(files), "").await.success();
}
