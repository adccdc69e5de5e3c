//! The session against a scripted backend.

use std::time::Duration;

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::limits::MemoryBudget;
use crate::pg::frame::{self, Frame};
use crate::proxy::{RegisterSettings, Settings, wire};

/// Messages written as their tag, then their body: `Qselect 1\0`.
fn encode(messages: &[&str]) -> BytesMut {
    let mut bytes = BytesMut::new();
    for message in messages.iter().map(|message| message.as_bytes()) {
        frame::put(&mut bytes, message[0], &[&message[1..]]);
    }
    bytes
}

fn take_tags(pipe: &mut Pipe) -> String {
    let mut bytes = BytesMut::from(pipe.outgoing());
    pipe.wrote(bytes.len());
    let frames = std::iter::from_fn(|| Frame::split_from(&mut bytes, usize::MAX).unwrap());
    frames.map(|frame| char::from(frame.tag)).collect()
}

const PARSE: &str = "P\0TABLE t\0\0\0";
const BIND: &str = "B\0\0\0\0\0\0\0\0";
const EXECUTE: &str = "E\0\0\0\0\0";

impl Session {
    fn at(seconds: &str) -> Self {
        let register =
            RegisterSettings { waitfordata: seconds.parse().unwrap(), ..Default::default() };
        let account = MemoryBudget::new(Settings::default().memory_limits()).open_account();
        Self::new(Client::new(register), Backend::default(), account)
    }

    /// The tags of what the backend is sent when the client sends `messages`.
    fn requests(&mut self, messages: &[&str]) -> String {
        self.up.room().unwrap().extend_from_slice(&encode(messages));
        self.advance_requests().unwrap();
        take_tags(&mut self.up)
    }

    /// The tags of what the client is sent when the backend sends `messages`.
    fn replies(&mut self, messages: &[&str]) -> String {
        self.down.room().unwrap().extend_from_slice(&encode(messages));
        self.advance_replies().unwrap();
        take_tags(&mut self.down)
    }

    fn answer(&mut self, value: &str, ending: &[&str]) {
        let row = format!("D\0\x01\0\0\0{}{value}", char::from(value.len() as u8));
        let replies = [&["3", "1", "2", &row, "CSHOW\0", "3", "3"], ending].concat();
        assert_eq!(self.replies(&replies), "");
        assert_eq!(self.requests(&[]), "");
    }
}

#[test]
fn at_zero_nothing_is_added_and_nothing_held() {
    let mut session = Session::at("0");
    let begin = "QBEGIN ISOLATION LEVEL SERIALIZABLE; TABLE t\0";
    let pipeline = [begin, PARSE, BIND, EXECUTE, "S", "QTABLE t\0", PARSE, BIND, EXECUTE, "H"];
    assert_eq!(session.requests(&pipeline), "QPBESQPBEH");
}

#[test]
fn in_a_pool_a_hint_counts_even_if_its_shape_has_run_without() {
    let is_held = |query: &str| {
        let mut session = Session::at("0");
        session.pooled = Some(Pooled::new(None));
        session.attach(Default::default(), (Present::default(), &mut Parameters::default()), &[]);
        session.requests(&[query]);
        session.hold.take_reads().is_some()
    };
    assert!(!is_held("QSELECT * FROM t\0") && !is_held("Q/* none */ SELECT * FROM t\0"));
    assert!(is_held("Q/* waitfordata=5 */ SELECT * FROM t\0"));
}

#[test]
fn a_name_that_execute_may_have_given_to_another_query_is_forgotten() {
    let mut session = Session::at("0");
    session.requests(&["Ps\0TABLE t\0\0\0", "Pd\0DEALLOCATE s\0\0\0", "S"]);
    session.replies(&["1", "1", "ZI"]);
    assert!(session.client.prepared(&named::Name::new(b"s")).is_some());
    session.requests(&["QEXECUTE d\0"]);
    session.replies(&["CDEALLOCATE\0", "ZI"]);
    assert!(session.client.prepared(&named::Name::new(b"s")).is_none());
}

#[test]
fn a_lone_statement_waits_once_and_without_a_question() {
    let mut session = Session::at("5");
    assert_eq!(session.requests(&[PARSE, BIND, "DP\0", EXECUTE, "S"]), "");
    let reads = session.hold.take_reads().unwrap();
    assert!(reads[0].waits_for_own_tables && !reads[0].waits_for_snapshot);
    session.hold.release(Outcome::default());
    assert_eq!(session.requests(&[]), "PBDES");
}

#[test]
fn only_runs_that_had_arrived_share_a_wait() {
    let mut session = Session::at("5");
    assert_eq!(session.requests(&[PARSE, BIND, EXECUTE, BIND, EXECUTE]), "CPBECCS");
    session.answer("read committed", &["ZI"]);
    assert!(session.hold.take_reads().is_some());
    assert_eq!(session.requests(&[BIND, EXECUTE]), "");
    session.hold.release(Outcome::default());
    assert_eq!(session.requests(&[]), "PBEBEH");
}

#[test]
fn preparing_and_running_share_one_period() {
    let mut session = Session::at("5");
    session.requests(&[PARSE, "S"]);
    session.hold.take_reads().unwrap();
    session.hold.release(Outcome { waited: Duration::from_secs(2), ..Outcome::default() });
    session.requests(&[]);
    session.replies(&["1", "ZI"]);
    for seconds in [3, 5] {
        session.requests(&[BIND, EXECUTE, "S"]);
        assert_eq!(session.hold.take_reads().unwrap()[0].period, Duration::from_secs(seconds));
        session.hold.release(Outcome::default());
        session.requests(&[]);
        session.replies(&["2", "CSELECT 0\0", "ZI"]);
    }
}

#[test]
fn a_question_inside_a_pipeline_does_not_commit_it() {
    let mut session = Session::at("5");
    assert_eq!(session.requests(&["P\0NOTIFY n\0\0\0", BIND, EXECUTE, PARSE]), "PBEH");
    assert_eq!(session.replies(&["1", "2", "CNOTIFY\0"]), "12C");
    assert_eq!(session.requests(&[]), "CPBECCH");
    session.answer("serializable", &[]);
    assert!(session.hold.take_reads().unwrap()[0].waits_for_snapshot);
}

#[test]
fn a_question_that_fails_fails_the_statement() {
    let mut session = Session::at("5");
    session.requests(&["P\0NOTIFY n\0\0\0", BIND, EXECUTE, PARSE, BIND, EXECUTE, "S"]);
    session.replies(&["1", "2", "CNOTIFY\0"]);
    session.requests(&[]);
    assert_eq!(session.replies(&["3", "EVERROR\0C57014\0Mtimeout\0\0"]), "");
    assert_eq!(session.requests(&[]), "S");
    assert_eq!(session.replies(&["ZI"]), "");
    session.advance_requests().unwrap();
    assert!(session.up.outgoing()[5..].starts_with(format!("\0{}", stand_in::REFUSAL).as_bytes()));
    session.down.room().unwrap().extend(encode(&[&format!("EM{}\0\0", stand_in::REFUSAL)]));
    session.advance_replies().unwrap();
    assert!(wire::has_field(session.down.outgoing(), "C57014"));
}

#[test]
fn a_cancel_request_goes_to_where_the_statement_is() {
    let mut session = Session::at("5");
    assert_eq!((session.cancel(), session.hold.is_cancelled()), (false, false));
    session.requests(&["QSHOW all\0", "QTABLE t\0"]);
    assert_eq!((session.cancel(), session.hold.is_cancelled()), (true, false));
    session.replies(&["CSHOW\0", "ZI"]);
    session.requests(&[]);
    assert_eq!((session.cancel(), session.hold.is_cancelled()), (false, true));
}

#[test]
fn a_sync_waits_to_learn_whether_copy_swallows_it() {
    for (reply, sent) in [("G\0\0\0", ""), ("EVERROR\0\0", "S")] {
        let mut session = Session::at("0");
        assert_eq!(session.requests(&["P\0COPY t FROM STDIN\0\0\0", BIND, EXECUTE, "S"]), "PBE");
        session.replies(&["1", "2", reply]);
        assert_eq!(session.requests(&[]), sent);
    }
}

#[test]
fn ddl_is_reported_when_it_commits() {
    let mut session = Session::at("0");
    session.requests(&["QBEGIN; DROP VIEW v\0", "QCOMMIT AND CHAIN\0"]);
    session.replies(&["CBEGIN\0", "CDROP VIEW\0", "ZT"]);
    assert!(!session.take_catalog_change());
    session.replies(&["CCOMMIT\0"]);
    assert!(session.take_catalog_change());
}

fn fragments() -> impl Strategy<Value = Vec<u8>> {
    let sql =
        ["SET CURRENT QUERY WAITFORDATA=$2;", "TABLE t;", "BEGIN;", "PREPARE p AS ", "S", "\0"];
    let sql = proptest::sample::select(sql.to_vec()).prop_map(|text| text.as_bytes().to_vec());
    vec(prop_oneof![4 => sql, 2 => Just(vec![0; 2]), 1 => vec(any::<u8>(), 1)], 0..8)
        .prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn no_conversation_panics_or_yields_a_broken_frame(
        messages in vec((proptest::sample::select(b"QPBDECSHFdc123TtnsZG".to_vec()), any::<bool>(), fragments()), 0..40),
    ) {
        let mut session = Session::at("0");
        for (tag, is_reply, body) in messages {
            let is_reply = is_reply || !b"QPBDECSHFdc".contains(&tag);
            let pipe = if is_reply { &mut session.down } else { &mut session.up };
            frame::put(pipe.room().unwrap(), tag, &[&body]);
            if session.advance_replies().and_then(|()| session.advance_requests()).is_err() {
                break;
            }
            if session.hold.take_reads().is_some() {
                session.hold.release(Outcome::refusing(cancelled()));
            }
            take_tags(&mut session.up);
            take_tags(&mut session.down);
        }
    }
}
