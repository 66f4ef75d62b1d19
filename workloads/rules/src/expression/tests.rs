use tallyho_sdk::json;

use super::*;

fn verdict(rule: &str) -> Result<(), String> {
    let record = json!({
        "x": 1.5, "n": 3, "big": 9_007_199_254_740_993u64, "none": null, "text": "0.9", "list": [1, 2.5, -4],
        "holes": [1, null], "fit": {"a b": true},
    });
    Expression::parse(rule)
        .unwrap()
        .holds(&Outcome::success(record).with_item(json!({"n": "12", "name": "m31"})))
}

#[test]
fn whole_and_real_numbers_mix() {
    for rule in [
        "record.x * 2 == 3 && record.n / 2 == 1.5 && record.n % 2 == 1 && -record.x < 0 && record.n == 3.0",
        "record.big > 9007199254740992 && record.big - 1 == 9007199254740992 && record.big != 9007199254740992.0",
        "abs(record.list[2]) == 4 && max(record.list) == 2.5 && sum(record.list) == -0.5 && pow(2, 10) == 1024",
        "record.n in [1, 3.0] && record.list == [1.0, 2.5, -4] && size(record.list) * 0.5 == 1.5",
        "item.n > 9 && item.n == '12' && int(item.n) == 12 && item.name.matches('^m[0-9]+$')",
        "record.list.all(v, v < 3) && record.list.exists(v, v < 0) && size(record.list.filter(v, v > 0)) == 2",
        "record.fit['a b'] && (!has(record.none) || record.none > 1) && (record.n > 2 ? true : record.gone)",
        "!outputs['a.npy'].exists && size(outputs) == 0",
    ] {
        assert_eq!(verdict(rule), Ok(()));
    }
}

#[test]
fn what_is_missing_null_or_of_another_kind_satisfies_nothing() {
    let values = [
        "record.gone",
        "record.none",
        "record.gone.deep",
        "record.list[7]",
        "record.text",
        "(0.0 / 0)",
        "sqrt(-1)",
    ];
    for value in values.into_iter().chain([
        "sum(record.holes)",
        "max(record.holes)",
        "outputs['a'].size",
        "double('nan')",
    ]) {
        for rule in ["V < 2", "V > 2", "V != 2", "!(V == 2)", "!(V in [2])", "[1].all(v, V != v)"] {
            let rule = rule.replace('V', value);
            assert!(verdict(&rule).is_err(), "{rule}");
        }
    }
    assert!(
        ["record.holes != [1, 2]", "!record.holes.exists(v, v > 5)", "record.x"]
            .map(verdict)
            .iter()
            .all(Result::is_err)
    );
}

#[test]
fn a_finding_shows_the_rule_and_what_it_read() {
    assert_eq!(
        verdict("record.x * record.n < record.n").unwrap_err(),
        "record.x * record.n < record.n is false, with record.x = 1.5, record.n = 3"
    );
    assert_eq!(verdict("record.fit.b > 1").unwrap_err(), "record.fit.b > 1: record.fit.b is missing");
    assert!(verdict("record.list.all(v, v > 0)").unwrap_err().ends_with("v = -4"));
}

#[test]
fn a_rule_that_can_never_work_is_refused() {
    for (rule, cause) in [
        ("record.x <", "at column 11"),
        ("record.x > 1 and record.n > 1", "write &&"),
        ("loss < 2", "write record.loss"),
        ("0 < record.x < 1", "cannot be chained"),
        ("record.x != null", "has(record.NAME)"),
        ("len(record.list) > 1", "no function len"),
        ("abs(1, 2) > 1", "does not take 2"),
        ("outputs['a'].average > 1", "no average"),
        ("record.text.matches('(')", "not a regular expression"),
    ] {
        let error = Expression::parse(rule).err().unwrap_or_default();
        assert!(error.contains(cause), "{rule}: {error}");
    }
}
