use std::sync::Arc;

use serde_json::json;

use super::*;
use gale_tuple::Writer;
use gale_tuple::json::ObjectReader;

/// Evaluates `source` over the fields of a JSON object.
pub(crate) fn evaluate(source: &str, record: &serde_json::Value) -> Result<serde_json::Value> {
    let fields: Vec<_> = record.as_object().unwrap().keys().cloned().collect();
    let mut row = Vec::new();
    (ObjectReader::new(&fields, &[]))
        .read(record.to_string().as_bytes(), &mut Writer::new(&mut row))
        .unwrap();
    Ok(json!(Expression::compile(source, &fields)?.eval(Tuple::new(&row))?))
}

fn get_error(source: &str) -> String {
    evaluate(source, &json!({"status": "200", "n": 1})).unwrap_err().to_string()
}

/// The leaves and productions of each type. A capital letter is a nonterminal of that type.
const GRAMMAR: [(char, &[&str], &[&str]); 5] = [
    (
        'I',
        &["i", "j", "big", "m.a"],
        &[
            "(I + I)",
            "(I - I)",
            "(I * I)",
            "(I / I)",
            "(I % 7)",
            "-(I)",
            "size(S)",
            "L.size()",
            "L[I]",
            "(B ? I : I)",
            "S.indexOf(S)",
            "S.lastIndexOf(S)",
            "int(D)",
            "math.abs(I)",
            "math.sign(I)",
            "math.greatest(I, I, 2)",
            "math.least(I, I)",
            "math.bitXor(I, I)",
            "math.bitNot(I)",
            "math.bitShiftRight(I, I)",
            "int(string(I))",
        ],
    ),
    (
        'D',
        &["d", "(d + 0.25)"],
        &[
            "(D + D)",
            "(D - D)",
            "(D * D)",
            "double(I)",
            "math.ceil(D)",
            "math.round(D)",
            "math.abs(D)",
        ],
    ),
    (
        'S',
        &["s", "t"],
        &[
            "(S + S)",
            "(S + 'é')",
            "S.lowerAscii()",
            "S.upperAscii()",
            "S.trim()",
            "S.reverse()",
            "S.substring(I)",
            "S.substring(I, I)",
            "S.charAt(I)",
            "S.replace(S, S)",
            "string(I)",
            "S.replace(S, S, I)",
            "S.split(S).join('|')",
            "S.split(S, I).join('|')",
            "(B ? S : S)",
            "'%s:%d:%x'.format([S, I, S])",
            "'%.2f'.format([D])",
        ],
    ),
    (
        'B',
        &["b", "has(m.a)", "has(m.z)"],
        &[
            "(B && B)",
            "(B || B)",
            "!(B)",
            "(I < I)",
            "(I == I)",
            "(D >= I)",
            "(S <= S)",
            "(S != S)",
            "(I in L)",
            "(S in m)",
            "(L == L)",
            "S.contains(S)",
            "S.startsWith(S)",
            "S.endsWith(S)",
            "S.matches('^a.*b')",
            "L.all(x, x > I)",
            "L.exists(x, 6 / x == I)",
            "L.exists_one(x, x < I)",
            "m.exists(k, k == S)",
        ],
    ),
    (
        'L',
        &["l"],
        &[
            "[I, I]",
            "(L + L)",
            "L.map(x, x * I)",
            "L.filter(x, x != I)",
            "L.map(x, B, x + 1)",
            "L.map(x, L.filter(y, y < x).size())",
        ],
    ),
];

fn generate_expression(kind: char, depth: u8, rng: &mut fastrand::Rng) -> String {
    let (_, leaves, productions) = GRAMMAR.iter().find(|(name, ..)| *name == kind).unwrap();
    let production = rng.choice(if depth == 0 { *leaves } else { *productions }).unwrap();
    let mut source = String::new();
    let mut previous = ' ';
    for c in production.chars() {
        if "IDSBL".contains(c) && !previous.is_alphabetic() {
            source += &generate_expression(c, rng.u8(..depth), rng);
        } else {
            source.push(c);
        }
        previous = c;
    }
    source
}

fn convert_oracle_value(value: &cel::Value) -> serde_json::Value {
    match value {
        cel::Value::Int(n) => json!(n),
        cel::Value::Float(n) => json!(Value::Double(*n)),
        cel::Value::Bool(b) => json!(b),
        cel::Value::String(text) => json!(**text),
        cel::Value::List(items) => items.iter().map(convert_oracle_value).collect(),
        other => panic!("the grammar has no {other:?}"),
    }
}

#[test]
fn agrees_with_the_cel_crates_evaluator() {
    let mut env = cel::Env::stdlib();
    env.add_extension(cel::extensions::strings).unwrap();
    env.add_extension(cel::extensions::math).unwrap();
    let env = Arc::new(env);
    let mut rng = fastrand::Rng::with_seed(11);
    let mut success_count = 0;
    for iteration in 0..1500 {
        let texts = ["", "a", "ab", " aXb ", "流式a流", "a,b,,"];
        let i = rng.i64(-2..5);
        let j = rng.i64(0..4);
        let d = rng.i64(-8..8) as f64 / 4.0;
        let s = rng.choice(texts).unwrap();
        let t = rng.choice(texts).unwrap();
        let l: Vec<_> = (0..rng.u8(..4)).map(|_| rng.i64(0..4)).collect();
        let b = rng.bool();
        let big = i64::MAX - 2;
        let m = std::collections::HashMap::from([("a", j)]);
        let record =
            json!({"i": i, "j": j, "d": d, "s": s, "t": t, "l": l, "b": b, "big": big, "m": m});

        let mut context = cel::Context::with_env(env.clone());
        let values: [(_, cel::Value); 9] = [
            ("i", i.into()),
            ("j", j.into()),
            ("d", d.into()),
            ("s", s.into()),
            ("t", t.into()),
            ("l", l.into()),
            ("b", b.into()),
            ("big", big.into()),
            ("m", m.into()),
        ];
        values.into_iter().for_each(|(name, value)| context.add_variable_from_value(name, value));

        let source = generate_expression(GRAMMAR[iteration % GRAMMAR.len()].0, 3, &mut rng);
        let expected = env.compile(&source).unwrap().execute(&context).ok();
        assert_eq!(
            evaluate(&source, &record).ok(),
            expected.as_ref().map(convert_oracle_value),
            "{source} on {record}"
        );
        success_count += usize::from(expected.is_some());
    }
    assert!(success_count > 900, "{success_count}");
}

#[test]
fn ints_and_doubles_mix() {
    assert_eq!(
        evaluate("[n + 0.5, n / 2, n / 2.0, n == 1.0]", &json!({"n": 1})),
        Ok(json!([1.5, 0, 0.5, true]))
    );
}

#[test]
fn comparing_a_string_with_a_number_is_an_error() {
    for source in ["status == 200", "status != 200", "status < 200", "status in [200, 204]"] {
        assert!(
            get_error(source).starts_with(r#"cannot compare string "200" with int"#),
            "{source}"
        );
    }
    assert_eq!(evaluate("x == null || x > 1", &json!({"x": null})), Ok(json!(true)));
}

#[test]
fn invalid_expressions_are_rejected_with_a_suggestion() {
    assert_eq!(get_error("stauts"), "unknown field `stauts`; did you mean `status`?");
    assert_eq!(
        get_error("status.startWith('2')"),
        "unknown function `startWith`; did you mean `startsWith`?"
    );
    assert!(get_error("status.trim(1)").contains("takes 1 arguments"));
    assert!(get_error("n +").starts_with("not valid CEL at column"));
    assert!(get_error("false && status.matches('(')").contains("unclosed group"));
    assert!(get_error("formatTime(now(), '%F', 'Mars/Base')").contains("unknown time zone"));
}

#[test]
fn times_are_formatted_in_a_zone() {
    let record = json!({"at": "2017-08-22T05:27:30Z"});
    let source = "[formatTime(timestamp(at) + duration('1m'), '%Y%m%d%H%M', 'Asia/Shanghai'),
        timestamp(at).getHours('+08:00'), timestamp(at), int(timestamp(at)), now() > timestamp(at)]";
    assert_eq!(
        evaluate(source, &record),
        Ok(json!(["201708221328", 13, "2017-08-22T05:27:30Z", 1503379650, true]))
    );
}

#[test]
fn a_field_of_any_name_can_be_read() {
    assert_eq!(evaluate("fields['user-agent']", &json!({"user-agent": "curl"})), Ok(json!("curl")));
}

#[test]
fn oversized_expressions_and_results_are_rejected() {
    assert!(get_error(&"n+".repeat(MAX_SOURCE_LENGTH)).contains("longer than"));
    assert!(
        get_error(&format!("{}n{}", "(".repeat(5000), ")".repeat(5000))).contains("nests over")
    );
    assert!(evaluate(&format!("{}n", "n+".repeat(5000)), &json!({"n": 1})).is_err());
    let text = json!({"s": "x".repeat(100_000)});
    assert!(evaluate("s.replace('x', s)", &text).unwrap_err().to_string().contains("256 MiB"));
}

fn format_result(source: &str) -> String {
    Expression::compile(source, &[]).unwrap().eval(Tuple::new(&[])).unwrap().to_string()
}

#[test]
fn decimals_are_exact() {
    for (source, expected) in [
        ("decimal('0.10') + 0.2", "0.30"),
        (
            "decimal('99999999999999999999999999999999999999') * 10 - 1",
            "999999999999999999999999999999999999989",
        ),
        ("[decimal(7) / 2, decimal(2) / 3]", "[3.5,0.66666666666666666666666666666666666667]"),
        (
            "[decimal(2.675, 2), -decimal('7.5') % 2, math.floor(decimal('-0.5')), int(decimal('-7.9'))]",
            "[2.68,-1.5,-1,-7]",
        ),
        (
            "[decimal('1.0') == 1, decimal('0.1') == 0.1, decimal('9007199254740993') > 9007199254740992.0]",
            "[true,true,true]",
        ),
        (
            "[math.floor(9007199254740993), math.round(18446744073709551615u), math.ceil(7)]",
            "[9007199254740993,18446744073709551615,7.0]",
        ),
        ("'%.2f'.format([decimal('12345678901234567890.125')])", r#""12345678901234567890.12""#),
    ] {
        assert_eq!(format_result(source), expected, "{source}");
    }
    assert_eq!(get_error("decimal(n) / 0"), "division by zero");
    assert!(get_error("decimal('1e399') * 10").contains("over 400 digits"));
}

#[test]
fn the_last_day_of_9999_is_a_time() {
    let end = "timestamp('9999-12-31T23:59:59Z')";
    assert_eq!(
        format_result(&format!(
            "[{end}, {end} > now(), {end}.getDate(), formatTime({end}, '%F %R', 'America/New_York')]"
        )),
        r#"["9999-12-31T23:59:59Z",true,31,"9999-12-31 18:59"]"#
    );
    assert!(get_error(&format!("{end} + duration('1s')")).contains("out of range"));
}

#[test]
fn shorthand_classes_are_ascii_as_in_re2() {
    for (text, pattern, expected) in [
        ("见error见", r"\berror\b", true),
        ("٣", r"\d", false),
        ("é", r"^[\W]$", true),
        ("é", r"[\w.]", false),
        ("\u{a0}", r"\s", false),
        (r"a\d", r"^a\\d$", true),
        ("<a.b>", r"\<\Qa.b\E\>", true),
    ] {
        assert_eq!(
            evaluate("text.matches(pattern)", &json!({"text": text, "pattern": pattern})),
            Ok(json!(expected)),
            "{pattern}"
        );
    }
}

#[test]
fn a_field_with_dots_in_its_name_is_read_as_written() {
    let record = json!({"user": {"id": 1, "age": 3}, "user.id": 2, "user.name": null});
    assert_eq!(
        evaluate("[user.id, user.age, has(user.name), [user].map(user, user.id)]", &record),
        Ok(json!([2, 3, false, [1]]))
    );
}

#[test]
fn equality_quoting_and_formatting_are_as_cel_specifies() {
    for source in [
        "[{'k': 0.0 / 0.0}] != [{'k': 0.0 / 0.0}]",
        r#"strings.quote('\a"\v') == r'"\a\"\v"'"#,
        "'%s'.format([{true: 1, 'a': 2, 6: 3}]) == '{6: 3, a: 2, true: 1}'",
    ] {
        assert_eq!(format_result(source), "true", "{source}");
    }
}

#[test]
fn only_an_expression_that_calls_now_is_not_deterministic() {
    for (source, expected) in
        [("now + 1", true), ("'now()'", true), ("now()", false), ("[1].map(x, now())", false)]
    {
        let expression = Expression::compile(source, &["now".into()]).unwrap();
        assert_eq!(expression.is_deterministic(), expected, "{source}");
    }
}
