//! A client that sends exactly the messages that it is told to.

use std::fmt;

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::in_time;

pub type Message = Vec<u8>;

pub fn message(tag: u8, parts: &[&[u8]]) -> Message {
    let body = parts.concat();
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
}

pub fn query(text: impl AsRef<[u8]>) -> Message {
    message(b'Q', &[text.as_ref(), b"\0"])
}

pub fn parse(name: &str, text: impl AsRef<[u8]>) -> Message {
    message(b'P', &[name.as_bytes(), b"\0", text.as_ref(), &[0; 3]])
}

/// Binds values in text format.
pub fn bind(portal: &str, statement: &str, values: &[&str]) -> Message {
    let mut list = (values.len() as u16).to_be_bytes().to_vec();
    for value in values {
        list.put_u32(value.len() as u32);
        list.put_slice(value.as_bytes());
    }
    message(b'B', &[portal.as_bytes(), b"\0", statement.as_bytes(), &[0; 3], &list, &[0; 2]])
}

/// `what` is `S` or `P`, then the name.
pub fn describe(what: &str) -> Message {
    message(b'D', &[what.as_bytes(), b"\0"])
}

pub fn close(what: &str) -> Message {
    message(b'C', &[what.as_bytes(), b"\0"])
}

pub fn execute(portal: &str, rows: u32) -> Message {
    message(b'E', &[portal.as_bytes(), b"\0", &rows.to_be_bytes()])
}

/// Parse, Bind and Execute, unnamed.
pub fn run(text: impl AsRef<[u8]>) -> Message {
    [parse("", text), bind("", "", &[]), execute("", 0)].concat()
}

pub fn sync() -> Message {
    message(b'S', &[])
}

pub fn flush() -> Message {
    message(b'H', &[])
}

#[derive(Clone, PartialEq)]
pub struct Reply {
    pub tag: u8,
    pub body: Vec<u8>,
}

impl Reply {
    /// One field of an error or a notice.
    pub fn field(&self, letter: u8) -> String {
        let found = self.body.split(|byte| *byte == 0).find_map(|f| f.strip_prefix(&[letter]));
        String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
    }

    /// A row's first value, a command's tag, an error's code, or else the message's letter.
    fn gist(&self) -> String {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
        match self.tag {
            b'D' => format!("[{}]", text(self.body.get(6..).unwrap_or_default())),
            b'C' => text(&self.body),
            b'E' => self.field(b'C'),
            b'Z' => format!("Z{}", text(&self.body)),
            tag => char::from(tag).to_string(),
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", char::from(self.tag), self.body.escape_ascii())
    }
}

pub struct Raw {
    stream: BufReader<TcpStream>,
    port: u16,
    /// The replies to the start-up packet.
    pub greeting: Vec<Reply>,
}

impl Raw {
    /// Connects without sending anything.
    pub async fn open(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream: BufReader::new(stream), port, greeting: Vec::new() }
    }

    pub async fn connect(port: u16, parameters: &[(&str, &str)]) -> Self {
        Self::connect_as(port, 0, parameters).await
    }

    /// Logs in with protocol 3.`minor`, up to ReadyForQuery or the end of the connection.
    pub async fn connect_as(port: u16, minor: u8, parameters: &[(&str, &str)]) -> Self {
        let (mut client, mut packet) = (Self::open(port).await, BytesMut::new());
        let identity = [("user", "postgres"), ("database", "app")];
        frontend::startup_message(identity.iter().chain(parameters).copied(), &mut packet).unwrap();
        packet[7] = minor;
        client.send(&[packet.to_vec()]).await;
        client.greeting = client.replies("Z").await;
        client
    }

    pub async fn send(&mut self, messages: &[Message]) {
        self.stream.write_all(&messages.concat()).await.unwrap();
    }

    /// `None` once the connection has ended.
    pub async fn next(&mut self) -> Option<Reply> {
        in_time("a reply", async {
            let tag = self.stream.read_u8().await.ok()?;
            let mut body = vec![0; self.stream.read_u32().await.ok()? as usize - 4];
            self.stream.read_exact(&mut body).await.ok()?;
            Some(Reply { tag, body })
        })
        .await
    }

    /// Reads until messages with these tags have come in order, or the connection has ended.
    pub async fn replies(&mut self, tags: &str) -> Vec<Reply> {
        let mut replies = Vec::new();
        for tag in tags.bytes() {
            while let Some(reply) = self.next().await {
                replies.push(reply);
                if replies.last().is_some_and(|reply| reply.tag == tag) {
                    break;
                }
            }
        }
        replies
    }

    /// The gist of [`Self::replies`], such as `T [1] SELECT 1 ZI`.
    pub async fn until(&mut self, tags: &str) -> String {
        let replies = self.replies(tags).await;
        let gists = replies.iter().filter(|reply| reply.tag != b'S').map(Reply::gist);
        gists.collect::<Vec<_>>().join(" ")
    }

    pub async fn exchange(&mut self, messages: &[Message], tags: &str) -> String {
        self.send(messages).await;
        self.until(tags).await
    }

    pub async fn query(&mut self, text: &str) -> String {
        self.exchange(&[query(text)], "Z").await
    }

    /// The PID, then the secret.
    pub fn key(&self) -> &[u8] {
        &self.greeting.iter().find(|reply| reply.tag == b'K').unwrap().body
    }

    pub fn pid(&self) -> u32 {
        u32::from_be_bytes(*self.key().first_chunk().unwrap())
    }

    /// Sends a cancel request, and waits until the server has dealt with it.
    pub async fn cancel_with(&self, key: &[u8]) {
        let mut canceller = Self::open(self.port).await;
        let head = [8 + key.len() as u32, 80_877_102].map(u32::to_be_bytes).concat();
        canceller.send(&[head, key.to_vec()]).await;
        assert_eq!(canceller.next().await, None);
    }

    pub async fn cancel(&self) {
        self.cancel_with(self.key()).await;
    }
}
