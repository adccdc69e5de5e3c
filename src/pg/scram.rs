//! The client's side of SCRAM-SHA-256 (RFC 5802), with what logging in on a client's behalf needs
//! and no driver offers: recovering the ClientKey from a proof, and logging in with it.

use std::str::from_utf8;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use pgwire::api::auth::sasl::scram::{
    SCRAM_ITERATIONS, ScramSecret, gen_salted_password, random_nonce,
};
use ring::{digest, hmac};

type Key = [u8; 32];

/// A server chooses how long we compute. This many iterations take about a second.
const MAX_ITERATIONS: u32 = 4_000_000;

/// What PostgreSQL stores in place of a password.
pub struct Verifier {
    iterations: usize,
    salt: Vec<u8>,
    stored_key: Key,
    server_key: Key,
}

/// What it takes to log in.
#[derive(Clone)]
pub enum Credential {
    Password(String),
    Keys { client_key: Key, server_key: Key },
}

impl Credential {
    /// From a ClientKey and a ServerKey in Base64.
    pub fn from_keys(client_key: &str, server_key: &str) -> Option<Self> {
        Some(Self::Keys {
            client_key: decode_key(client_key)?,
            server_key: decode_key(server_key)?,
        })
    }
}

impl Verifier {
    /// Reads `SCRAM-SHA-256$iterations:salt$StoredKey:ServerKey`.
    pub fn parse(stored: &str) -> Option<Self> {
        let (derivation, keys) = stored.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let (iterations, salt) = derivation.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        Some(Self {
            iterations: iterations.parse().ok()?,
            salt: BASE64.decode(salt).ok()?,
            stored_key: decode_key(stored_key)?,
            server_key: decode_key(server_key)?,
        })
    }

    /// One that looks real, and that no password matches.
    pub fn decoy(seed: &[u8], role: &str) -> Self {
        let salt = sign(seed, role)[..16].to_vec();
        let (stored_key, server_key) = rand::random();
        Self { iterations: SCRAM_ITERATIONS, salt, stored_key, server_key }
    }

    pub fn accepts(&self, password: &str) -> bool {
        let salted = gen_salted_password(password, &self.salt, self.iterations);
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &salted), b"Server Key", &self.server_key)
            .is_ok()
    }

    pub fn secret(&self) -> ScramSecret {
        ScramSecret::Verifier {
            salt: self.salt.clone(),
            iterations: self.iterations,
            stored_key: self.stored_key.to_vec(),
            server_key: self.server_key.to_vec(),
        }
    }

    /// The keys behind a client's proof, from the first three messages of its exchange.
    pub fn recover(&self, first: &[u8], challenge: &str, last: &[u8]) -> Option<Credential> {
        let bare = from_utf8(first).ok()?.splitn(3, ',').nth(2)?;
        let (unproven, proof) = from_utf8(last).ok()?.rsplit_once(",p=")?;
        let signature = sign(&self.stored_key, &format!("{bare},{challenge},{unproven}"));
        let client_key = xor(decode_key(proof)?, signature);
        Some(Credential::Keys { client_key, server_key: self.server_key })
    }
}

/// The client's side of one exchange.
pub struct ClientExchange {
    credential: Credential,
    /// The `tls-server-end-point` data.
    binding: Option<Vec<u8>>,
    /// Whether we would have bound the channel, had the server offered it.
    could_bind: bool,
    nonce: String,
    /// What the server's last message must be.
    expected: Option<String>,
}

impl ClientExchange {
    pub fn new(credential: Credential, binding: Option<Vec<u8>>) -> Self {
        Self { credential, binding, could_bind: false, nonce: random_nonce(), expected: None }
    }

    /// For a server that offered no binding over TLS. If it did, and the offer was removed on the
    /// way, it refuses this exchange.
    pub fn without_offer(credential: Credential) -> Self {
        Self { could_bind: true, ..Self::new(credential, None) }
    }

    fn header(&self) -> &'static str {
        match self.binding {
            Some(_) => "p=tls-server-end-point,,",
            None if self.could_bind => "y,,",
            None => "n,,",
        }
    }

    pub fn first_message(&self) -> String {
        format!("{}n=,r={}", self.header(), self.nonce)
    }

    /// The client's last message, unless the challenge is malformed.
    pub fn answer(&mut self, challenge: &[u8]) -> Option<String> {
        let challenge = from_utf8(challenge).ok()?;
        let attribute = |name| challenge.split(',').find_map(|part| part.strip_prefix(name));
        let nonce = attribute("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let (client_key, server_key) = match &self.credential {
            Credential::Keys { client_key, server_key } => (*client_key, *server_key),
            Credential::Password(password) => {
                let salt = BASE64.decode(attribute("s=")?).ok()?;
                let iterations = attribute("i=")?.parse().ok();
                let iterations = iterations.filter(|count| (1..=MAX_ITERATIONS).contains(count))?;
                let salted = gen_salted_password(password, &salt, iterations as usize);
                (sign(&salted, "Client Key"), sign(&salted, "Server Key"))
            }
        };
        let channel = [self.header().as_bytes(), self.binding.as_deref().unwrap_or_default()];
        let unproven = format!("c={},r={nonce}", BASE64.encode(channel.concat()));
        let transcript = format!("n=,r={},{challenge},{unproven}", self.nonce);
        let stored_key = digest::digest(&digest::SHA256, &client_key);
        let proof = xor(client_key, sign(stored_key.as_ref(), &transcript));
        self.expected = Some(format!("v={}", BASE64.encode(sign(&server_key, &transcript))));
        Some(format!("{unproven},p={}", BASE64.encode(proof)))
    }

    /// Whether the server's last message proves that it has the verifier.
    pub fn accepts(&self, last: &[u8]) -> bool {
        self.expected.as_ref().is_some_and(|expected| expected.as_bytes() == last)
    }
}

fn sign(key: &[u8], message: &str) -> Key {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message.as_bytes());
    tag.as_ref().try_into().expect("SHA-256 yields 32 bytes")
}

fn xor(left: Key, right: Key) -> Key {
    std::array::from_fn(|index| left[index] ^ right[index])
}

fn decode_key(text: &str) -> Option<Key> {
    BASE64.decode(text).ok()?.try_into().ok()
}
