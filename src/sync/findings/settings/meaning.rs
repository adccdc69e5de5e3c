//! What a setting's value does, by trying it on its server. `UTC` and `Etc/UTC` do the same.

use super::list::Setting;
use crate::sync::findings::server::{Meaning, Server};
use crate::sync::model::{Result, SyncError};

/// Past this many values, all are forgotten.
const MAX_REMEMBERED: usize = 1000;

pub async fn of(server: &mut Server, setting: &Setting, value: &str) -> Result<Meaning> {
    let (known, key) = (&mut server.meanings, (setting.name, value.to_owned()));
    if let Some(meaning) = known.get(&key) {
        return Ok(meaning.clone());
    }
    // A value can be partial, so it is set on top of the session's default, and not of ours.
    let sql = format!(
        "SELECT value, {} FROM set_config($1, NULL, true) base,
            set_config($1, CASE WHEN base IS NOT NULL THEN $2 END, true) value",
        setting.effect
    );
    let row = server.session.query_one(&sql, &[&setting.name, &value]).await;
    let meaning = match row.map_err(SyncError::from) {
        Ok(row) => Meaning { spelling: row.get(0), effect: row.get(1) },
        // ALTER DATABASE takes some values that name nothing yet.
        Err(error) if error.is_rejection() => {
            return Ok(Meaning { spelling: value.to_owned(), effect: value.to_owned() });
        }
        Err(error) => return Err(error),
    };
    if known.len() == MAX_REMEMBERED {
        known.clear();
    }
    known.insert(key, meaning.clone());
    Ok(meaning)
}
