//! The JSON API, through curl.

use serde_json::Value;
use tokio::process::Command;

use super::{Freshgate, run_command};

#[derive(Clone)]
pub struct Api {
    base: String,
    arguments: Vec<String>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Freshgate {
    /// Logged in as the superuser.
    pub fn api(&self) -> Api {
        Api::at(&format!("http://{}/", self.http_address())).login("postgres", "")
    }
}

impl Api {
    /// `base` ends with a slash.
    pub fn at(base: &str) -> Self {
        Self { base: base.to_owned(), arguments: Vec::new() }
    }

    pub fn login(&self, role: &str, password: &str) -> Self {
        self.with("--user", &format!("{role}:{password}"))
    }

    pub fn header(&self, header: &str) -> Self {
        self.with("--header", header)
    }

    /// With another option of curl.
    pub fn with(&self, option: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.arguments.extend([option.to_owned(), value.to_owned()]);
        api
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.page(&format!("api/v1/{path}")).await
    }

    /// Any path of the port.
    pub async fn page(&self, path: &str) -> Answer {
        self.send(path, String::new()).await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Answer {
        let api = self.with("--data-binary", "@-").header("Expect:");
        api.send(&format!("api/v1/{path}"), body.to_string()).await
    }

    /// One column of a listing.
    pub async fn column(&self, path: &str, column: &str) -> Vec<Value> {
        let listing = self.get(path).await.json();
        listing["rows"].as_array().unwrap().iter().map(|row| row[column].clone()).collect()
    }

    async fn send(&self, path: &str, body: String) -> Answer {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--show-error", "--include", "--noproxy", "*"]);
        curl.args(&self.arguments).arg(format!("{}{path}", self.base));
        let response = run_command(&mut curl, body).await.success();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Answer { status, head: head.to_owned(), body: body.to_owned() }
    }
}

impl Answer {
    /// The body of a success.
    #[track_caller]
    pub fn json(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(self, status: u16, why: &str) {
        assert!(self.status == status && self.body.contains(why), "not {status}, {why}: {self:?}");
    }
}
