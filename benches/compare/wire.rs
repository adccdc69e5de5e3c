//! A blocking client for the loops that are timed.
//!
//! It makes one system call to send and as few as it can to receive, so that the harness adds next
//! to nothing to a measurement even when it is built without optimization.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::message::frontend;

const BUFFER_BYTES: usize = 256 * 1024;
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Wire {
    socket: BufReader<TcpStream>,
    body: Vec<u8>,
}

impl Wire {
    /// Logs in to the database `app` on a loopback port.
    pub fn open(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut wire =
            Self { socket: BufReader::with_capacity(BUFFER_BYTES, socket), body: vec![] };
        let mut out = BytesMut::new();
        frontend::startup_message([("user", "postgres"), ("database", "app")], &mut out).unwrap();
        wire.socket.get_mut().write_all(&out).unwrap();
        wire.receive(|_| {});
        wire
    }

    /// A client of Freshgate whose reads wait.
    pub fn waiting(port: u16) -> Self {
        let mut wire = Self::open(port);
        wire.value(&format!("SET CURRENT QUERY WAITFORDATA = {}", PATIENCE.as_secs()));
        wire
    }

    /// The text of the last row, which has one column. Empty if there is no row.
    pub fn value(&mut self, sql: &str) -> String {
        self.send(sql);
        self.answer()
    }

    /// Sends a query without waiting for its [`Self::answer`].
    pub fn send(&mut self, sql: &str) {
        let mut out = BytesMut::new();
        frontend::query(sql, &mut out).unwrap();
        self.socket.get_mut().write_all(&out).unwrap();
    }

    pub fn answer(&mut self) -> String {
        let mut value = String::new();
        self.receive(|row| value = String::from_utf8_lossy(&row[6..]).into_owned());
        value
    }

    /// Passes on the body of each DataRow, until the server is ready again.
    pub fn receive(&mut self, mut on_row: impl FnMut(&[u8])) {
        loop {
            let mut header = [0; 5];
            self.socket.read_exact(&mut header).unwrap();
            let [tag, length @ ..] = header;
            let length = u32::from_be_bytes(length) as usize - 4;
            if self.body.len() < length {
                self.body = vec![0; length];
            }
            let body = &mut self.body[..length];
            self.socket.read_exact(body).unwrap();
            match tag {
                b'D' => on_row(body),
                b'E' => panic!("{}", String::from_utf8_lossy(body).replace('\0', " ")),
                b'Z' => return,
                _ => {}
            }
        }
    }
}
