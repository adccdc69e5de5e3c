use std::time::Duration;

use tokio_postgres::types::Type;

use super::only;
use crate::pg::Diagnostic;
use crate::sql::{Kind, OwnSetting, Period, RegisterValue};

/// The value, or the SQLSTATE.
fn outcome(period: Result<Period, Diagnostic>) -> String {
    period.map_or_else(|error| error.code.code().into(), |period| period.to_string())
}

fn assigned(text: &str) -> Result<RegisterValue, Diagnostic> {
    let Kind::SetRegister { value, .. } = only(text).kind else { panic!("{text} sets nothing") };
    value.map_err(|error| *error)
}

fn period(text: &str) -> RegisterValue {
    RegisterValue::Period(text.parse().unwrap())
}

#[test]
fn every_spelling_of_a_value() {
    for (value, expected) in [
        ("120", "120.0"),
        ("= 120.0", "120.0"),
        ("TO .25", "0.25"),
        ("=+1.", "1.0"),
        ("= -0.0", "0.0"),
        ("= 1.2E+2", "120.0"),
        ("= ' 3600 '", "3600.0"),
        ("= $x$5$x$", "5.0"),
        ("= '120'::float8", "120.0"),
        ("= ('1.5'::numeric(5, 1))::double precision", "1.5"),
        ("= CAST(1.5 AS pg_catalog.int4)", "2.0"),
        ("= 0.0014", "0.001"),
        ("= 1e-30", "0.001"),
        ("= 3600.0001", "22023"),
        ("=-1", "22023"),
        ("= (-1)", "22023"),
        ("= 1e999", "22023"),
        ("= 'Infinity'::float", "22023"),
        ("= 'NaN'", "22P02"),
        ("= ''", "22P02"),
        ("= soon", "22P02"),
        ("= NULL", "22P02"),
        ("= '5s'", "22P02"),
        ("", "42601"),
        ("= 1 + 1", "42601"),
        ("= (1", "42601"),
        ("= 1::date", "42601"),
        ("= $0", "42601"),
        ("= '1", "42601"),
    ] {
        let found = assigned(&format!("SET CURRENT QUERY WAITFORDATA {value}")).map(|found| {
            let RegisterValue::Period(period) = found else { panic!("{value} gave {found:?}") };
            period
        });
        assert_eq!(outcome(found), expected, "{value}");
    }
}

#[test]
fn every_spelling_of_the_statement() {
    for (text, local, value) in [
        ("set/**/Current\n\tquery -- x\n WaitForData=5;", false, period("5")),
        ("SET SESSION freshgate.waitfordata TO 5", false, period("5")),
        ("SET LOCAL \"Freshgate.WaitForData\" = '5'", true, period("5")),
        ("SET CURRENT QUERY WAITFORDATA = $2::float8", false, RegisterValue::Parameter(2)),
        ("SET CURRENT QUERY WAITFORDATA DEFAULT", false, RegisterValue::Default),
        ("RESET freshgate.waitfordata", false, RegisterValue::Default),
        ("SET CURRENT QUERY ACCELERATION WAITFORDATA = 2.5", false, period("2.5")),
        ("set local current query acceleration waitfordata 5", true, period("5")),
        ("RESET CURRENT QUERY ACCELERATION WAITFORDATA", false, RegisterValue::Default),
    ] {
        assert_eq!(only(text).kind, Kind::SetRegister { local, value: Ok(value) }, "{text}");
    }
    for (text, kind) in [
        ("SHOW freshgate.waitfordata", Kind::ShowRegister(OwnSetting::Waitfordata)),
        ("VALUES CURRENT QUERY WAITFORDATA", Kind::ValuesRegister(OwnSetting::Waitfordata)),
        ("values (current query waitfordata)", Kind::ValuesRegister(OwnSetting::Waitfordata)),
        (
            "VALUES CURRENT QUERY ACCELERATION WAITFORDATA",
            Kind::ValuesRegister(OwnSetting::Waitfordata),
        ),
        (
            "SHOW CURRENT QUERY ACCELERATION WAITFORDATA",
            Kind::ShowRegister(OwnSetting::Waitfordata),
        ),
        ("SET CURRENT ACCELERATION WAITFORDATA = 5", Kind::Utility),
        ("RESET ALL", Kind::ResetAll),
        ("DISCARD ALL", Kind::DiscardAll),
        ("SET app.waitfordata = 5", Kind::Utility),
        (
            "SELECT '; SET CURRENT QUERY WAITFORDATA = 5' -- ; SET freshgate.waitfordata = 5",
            Kind::Data,
        ),
    ] {
        assert_eq!(only(text).kind, kind, "{text}");
    }
}

#[test]
fn a_decimal_comma_gets_a_hint() {
    for value in ["1,5", "'1,5'"] {
        let error = assigned(&format!("SET CURRENT QUERY WAITFORDATA = {value}")).unwrap_err();
        assert!(error.hint.unwrap().contains("decimal point"), "{value}");
    }
}

#[test]
fn only_a_leading_comment_is_a_hint() {
    for (text, expected) in [
        ("/* waitfordata=5 */ SELECT 1", Some("5.0")),
        ("-- report\n/* app */ /*WaitForData = 0.5*/ TABLE t", Some("0.5")),
        ("declare c cursor with hold for /* waitfordata=5 */ select 1", Some("5.0")),
        ("/* waitfordata=5000 */ SELECT 1", Some("22023")),
        ("/* waitfordata=soon */ SELECT 1", Some("22P02")),
        ("SELECT /* waitfordata=5 */ 1", None),
        ("/* not waitfordata=5 */ SELECT 1", None),
        ("/* SET CURRENT QUERY WAITFORDATA = 5 */ SELECT 1", None),
    ] {
        let found = only(text)
            .hints
            .map(|it| it.waitfordata)
            .transpose()
            .map(|hint| outcome(hint.map_err(|error| *error)));
        assert_eq!(found.as_deref(), expected, "{text}");
    }
}

#[test]
fn set_config_is_refused_rather_than_ignored() {
    let refused = only("SELECT 1, pg_catalog.set_config('Freshgate.WaitForData', '5', false)");
    assert_eq!(refused.hints.unwrap_err().code.code(), "0A000");
    assert_eq!(
        only("SELECT set_config('app.note', 'freshgate.waitfordata', false)").hints,
        Ok(Default::default())
    );
}

#[test]
fn a_reset_can_be_told_from_a_set_to_default() {
    assert!(only("RESET freshgate.waitfordata").traits.is_reset);
    assert!(!only("SET freshgate.waitfordata = DEFAULT").traits.is_reset);
}

#[test]
fn bound_values() {
    let numeric = |fields: &[u16]| fields.iter().flat_map(|field| field.to_be_bytes()).collect();
    let cases: [(Type, Vec<u8>, &str); 12] = [
        (Type::INT2, 120_i16.to_be_bytes().into(), "120.0"),
        (Type::INT4, (-1_i32).to_be_bytes().into(), "22023"),
        (Type::INT8, 7_i64.to_be_bytes().into(), "7.0"),
        (Type::FLOAT4, 0.1_f32.to_be_bytes().into(), "0.1"),
        (Type::FLOAT8, f64::NAN.to_be_bytes().into(), "22P02"),
        (Type::TEXT, b"2.5".into(), "2.5"),
        (Type::NUMERIC, numeric(&[2, 0, 0, 2, 12, 2500]), "12.25"),
        (Type::NUMERIC, numeric(&[1, 0xFFFF, 0, 3, 50]), "0.005"),
        (Type::NUMERIC, numeric(&[0, 0, 0, 0]), "0.0"),
        (Type::NUMERIC, numeric(&[1, 0x7FFF, 0, 0, 1]), "22023"),
        (Type::NUMERIC, numeric(&[3, 0, 0, 0, 1]), "22P02"),
        (Type::BOOL, vec![1], "22P02"),
    ];
    for (kind, value, expected) in cases {
        assert_eq!(outcome(Period::from_bound(Some(&value), kind.oid(), true)), expected, "{kind}");
    }
    assert_eq!(outcome(Period::from_bound(Some(b"1.5"), 0, false)), "1.5");
    assert_eq!(outcome(Period::from_bound(None, 0, false)), "22P02");
}

#[test]
fn a_period_survives_its_binary_form_and_the_config_file() {
    for (text, milliseconds) in [("0", 0), ("0.001", 1), ("12.25", 12_250), ("3600", 3_600_000)] {
        let period: Period = text.parse().unwrap();
        assert_eq!(period.duration(), Duration::from_millis(milliseconds));
        assert_eq!(Period::from_bound(Some(&period.to_binary_numeric()), 0, true), Ok(period));
        assert_eq!(text.parse::<toml::Value>().unwrap().try_into(), Ok(period));
    }
    let error = toml::Value::Integer(3601).try_into::<Period>().unwrap_err();
    assert!(error.to_string().contains("0.0 to 3600.0"), "{error}");
}
