//! All of users' objects on one server.

use std::collections::BTreeMap;

use super::object::Object;
use crate::pg::Session;
use crate::sync::model::{ObjectKey, ObjectKind};

pub struct Catalog {
    pub login: Login,
    pub objects: BTreeMap<ObjectKey, Object>,
}

/// Who we are on a server.
pub struct Login {
    pub role: String,
    pub database: String,
    pub is_superuser: bool,
    pub may_read_passwords: bool,
    pub server_version: i32,
    /// The cluster's system identifier.
    pub system: i64,
}

impl Catalog {
    pub fn of_kind(&self, kind: ObjectKind) -> impl Iterator<Item = &Object> {
        let from = self.objects.range(ObjectKey::global(kind, "")..);
        from.map(|(_, object)| object).take_while(move |object| object.kind() == kind)
    }

    pub fn role(&self, name: &str) -> Option<&Object> {
        self.objects.get(&ObjectKey::global(ObjectKind::Role, name))
    }
}

impl Login {
    pub(super) async fn read(session: &Session) -> Result<Self, tokio_postgres::Error> {
        let sql = "SELECT current_user::text, current_database()::text, current_setting('is_superuser')::bool,
            has_table_privilege('pg_authid', 'SELECT'), current_setting('server_version_num')::int, system_identifier
            FROM pg_control_system()";
        let row = session.query_one(&session.prepare_once(sql).await?, &[]).await?;
        Ok(Self {
            role: row.get(0),
            database: row.get(1),
            is_superuser: row.get(2),
            may_read_passwords: row.get(3),
            server_version: row.get(4),
            system: row.get(5),
        })
    }
}
