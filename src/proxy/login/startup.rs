//! A connection's first packets: encryption, then a start-up packet or a cancel request.

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::error::SqlState;

use super::error::LoginError;
use crate::pg::{Diagnostic, MAX_NAME_BYTES, Stream};
use crate::proxy::{Tls, cancel};
use crate::sql::{OwnSetting, Registers};

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const GSS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 48];
const TLS_HANDSHAKE: u8 = 0x16;

/// What a new connection is for.
pub enum Opening {
    Cancel { key: Bytes },
    Startup(Startup),
}

/// Answers requests for encryption. Returns the stream, and the next packet's length and code.
/// Nothing is read ahead, so no plain text can slip into a TLS session.
pub async fn negotiate(
    mut socket: TcpStream,
    tls: Option<&Tls>,
) -> std::io::Result<(Stream, [u8; 8])> {
    let mut head = [0; 8];
    socket.peek(&mut head[..1]).await?;
    let mut secure = tls.filter(|_| head[0] == TLS_HANDSHAKE);
    let mut unasked = vec![SSL_REQUEST, GSS_REQUEST];
    loop {
        if let Some(tls) = secure {
            let mut stream = tls.accept(socket).await?;
            stream.read_exact(&mut head).await?;
            return Ok((stream, head));
        }
        socket.read_exact(&mut head).await?;
        if !unasked.contains(&head) {
            return Ok((Stream::Tcp(socket), head));
        }
        unasked.retain(|request| *request != head);
        secure = tls.filter(|_| head == SSL_REQUEST);
        socket.write_u8(if secure.is_some() { b'S' } else { b'N' }).await?;
    }
}

/// Reads the rest of the packet that begins with `head`.
pub async fn read(
    stream: &mut (impl AsyncRead + Unpin),
    head: [u8; 8],
    max_bytes: u32,
) -> Result<Opening, LoginError> {
    let mut fields = &head[..];
    let (length, code) = (fields.get_u32(), fields.get_u32());
    if code != cancel::REQUEST_CODE && code >> 16 != 3 {
        let message = format!("unsupported frontend protocol {}.{}", code >> 16, code & 0xffff);
        let error = Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, message);
        return Err(error.with_hint("This port speaks PostgreSQL's protocol, version 3.").into());
    }
    if !(8..=max_bytes).contains(&length) {
        return Err(Diagnostic::new(
            SqlState::PROTOCOL_VIOLATION,
            "invalid length of startup packet",
        )
        .with_detail(format!("It has {length} bytes; proxy.max_startup_bytes is {max_bytes}."))
        .with_hint("Send shorter connection options, or raise the setting.")
        .into());
    }
    let mut packet = head.to_vec();
    packet.resize(length as usize, 0);
    stream.read_exact(&mut packet[8..]).await?;
    let packet = Bytes::from(packet);
    Ok(match code {
        cancel::REQUEST_CODE => Opening::Cancel { key: packet.slice(8..) },
        _ => Opening::Startup(Startup { packet }),
    })
}

/// A start-up packet. It goes to the target as it came, in whatever encoding.
pub struct Startup {
    packet: Bytes,
}

impl Startup {
    fn parameters(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut fields = self.packet[8..].split(|byte| *byte == 0);
        std::iter::from_fn(move || Some((fields.next().filter(|n| !n.is_empty())?, fields.next()?)))
    }

    /// As in PostgreSQL, the last of several values counts.
    fn get(&self, name: &str) -> &[u8] {
        let named = self.parameters().filter(|(key, _)| *key == name.as_bytes());
        named.last().map_or(&[], |(_, value)| value)
    }

    fn name(&self, parameter: &str) -> String {
        let value = self.get(parameter);
        String::from_utf8_lossy(&value[..value.len().min(MAX_NAME_BYTES)]).into_owned()
    }

    pub fn user(&self) -> String {
        self.name("user")
    }

    pub fn database(&self) -> String {
        self.name(if self.get("database").is_empty() { "user" } else { "database" })
    }

    pub fn is_replication(&self) -> bool {
        let off = |value: &[u8]| {
            let value = value.to_ascii_lowercase();
            ["false", "no", "off", "0"].iter().any(|word| word.as_bytes().starts_with(&value))
        };
        !off(self.get("replication"))
    }

    /// The registers' values from `options` or from parameters of their own, which win.
    pub fn registers(&self) -> Result<Registers, Diagnostic> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let parameters = self.parameters().map(|(name, value)| (text(name), text(value)));
        let settings = option_settings(&text(self.get("options"))).into_iter().chain(parameters);
        let mut registers = Registers::default();
        for (name, value) in Vec::from_iter(settings).into_iter().rev() {
            let own = OwnSetting::spelled(name.as_bytes()).map_err(|error| *error)?;
            if let Some(setting) = own.filter(|setting| !registers.has(*setting)) {
                registers.set(setting, &value).map_err(|error| *error)?;
            }
        }
        Ok(registers)
    }

    /// The packet of the same role for `database`, with no other parameter.
    pub fn bare(&self, database: &str) -> Self {
        let packet =
            [&[0, 0, 0, 0, 0, 3, 0, 0], &b"user\0"[..], self.get("user"), b"\0\0"].concat();
        Self { packet: packet.into() }.for_database(database)
    }

    pub fn packet(&self) -> &[u8] {
        &self.packet
    }

    /// The same packet for another database.
    pub fn for_database(&self, database: &str) -> Self {
        self.replacing(b"database", Some(database.as_bytes()))
    }

    /// The same packet without `application_name`, and that name, if a SET would leave it as it is.
    pub fn anonymous(&self) -> (Self, Option<Vec<u8>>) {
        let name = self.get("application_name");
        let is_printable = name.iter().all(|byte| (b' '..=b'~').contains(byte));
        match is_printable && (1..=MAX_NAME_BYTES).contains(&name.len()) {
            true => (self.replacing(b"application_name", None), Some(name.to_vec())),
            false => (Self { packet: self.packet.clone() }, None),
        }
    }

    fn replacing(&self, parameter: &[u8], value: Option<&[u8]>) -> Self {
        let mut packet = self.packet[..8].to_vec();
        let others = self.parameters().filter(|(name, _)| *name != parameter);
        for (name, value) in others.chain(value.map(|value| (parameter, value))) {
            packet.extend([name, b"\0", value, b"\0"].concat());
        }
        packet.push(0);
        let length = packet.len() as u32;
        packet[..4].copy_from_slice(&length.to_be_bytes());
        Self { packet: packet.into() }
    }
}

/// The settings in `-c name=value`, `-cname=value` and `--name=value`. A backslash escapes.
fn option_settings(options: &str) -> Vec<(String, String)> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        let word = words.last_mut().expect("there is always a word");
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(String::new()),
            _ => word.push(character),
        }
    }
    let setting = |word: &String| {
        let bare = word.strip_prefix("--").or_else(|| word.strip_prefix("-c")).unwrap_or(word);
        bare.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
    };
    words.iter().filter_map(setting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn startup(parameters: &[(&str, &str)]) -> Startup {
        let mut packet = bytes::BytesMut::new();
        let parameters = parameters.iter().copied();
        postgres_protocol::message::frontend::startup_message(parameters, &mut packet).unwrap();
        Startup { packet: packet.freeze() }
    }

    #[test]
    fn finds_the_register_in_every_spelling() {
        for parameter in [
            ("options", "-c freshgate.waitfordata=5"),
            ("options", "-c freshgate.waitfordata=1  -cFreshgate.WaitForData=5"),
            ("options", "-c a=b\\ c --freshgate.waitfordata=5.0"),
            ("freshgate.waitfordata", "5"),
        ] {
            assert_eq!(
                startup(&[parameter]).registers().unwrap().waitfordata,
                "5".parse().ok(),
                "{parameter:?}"
            );
        }
        let inside_a_value = ("options", "-c application_name=x\\ freshgate.waitfordata=5");
        assert_eq!(startup(&[inside_a_value]).registers(), Ok(Registers::default()));
        assert!(startup(&[("options", "-c freshgate.waitfordata=soon")]).registers().is_err());
    }

    #[test]
    fn names_the_role_and_database_that_the_target_will_use() {
        let startup = startup(&[("user", "first"), ("user", "last"), ("database", "")]);
        assert_eq!((startup.user(), startup.database()), ("last".into(), "last".into()));
        let moved = startup.for_database("app");
        assert_eq!((moved.user(), moved.database()), ("last".into(), "app".into()));
    }

    #[test]
    fn tells_replication_connections() {
        for (value, expected) in [("database", true), ("on", true), ("1", true), ("False", false)] {
            assert_eq!(startup(&[("replication", value)]).is_replication(), expected, "{value}");
        }
        assert!(!startup(&[]).is_replication());
    }
}
