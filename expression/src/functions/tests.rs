//! Tests of the extension functions. The expected values are those of cel-go's manual and of the hashes' standards.

use serde_json::{Value, json};

use crate::tests::evaluate;

fn build_record() -> Value {
    json!({"url": "https://a.org/b/流?q=1&id=42", "json": "{\"a\": [1, 2.5]}", "hash": "abc", "l": [3, 1, 2.5, 1.0], "p": "(b)"})
}

#[test]
fn each_function_gives_the_expected_value() {
    #[rustfmt::skip]
    let cases = [
        ("l.sort()", json!([1, 1.0, 2.5, 3])),
        ("l.sortBy(x, -x)", json!([3, 2.5, 1, 1.0])),
        ("[[2, 1], [0]].map(y, y.sortBy(x, x * size(y))).sortBy(y, y[0])", json!([[0], [1, 2]])),
        ("[[].sort(), l.reverse().slice(1, 3), l.distinct()]", json!([[], [2.5, 1], [3, 1, 2.5]])),
        ("[math.log(1000, 10), math.log(8, 2), math.log(math.exp(1)), math.pow(2, 10)]", json!([3.0, 3.0, 1.0, 1024.0])),
        ("hash.md5(hash)", json!("900150983cd24fb0d6963f7d28e17f72")),
        ("hash.sha1(b'abc')", json!("a9993e364706816aba3e25717850c26c9cd0d89d")),
        ("hash.sha256(hash)", json!("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")),
        ("[hash.xxh3(''), hash.xxh3('') % 100, hash.size()]", json!([0x2d06800538d394c2_u64, 0x2d06800538d394c2_u64 % 100, 3])),
        (r"[base64.encode(b'hello'), base64.encodeUrl(b'\xff\xff\xff')]", json!(["aGVsbG8=", "____"])),
        (r"['aGVsbG8=', 'aGVsbG8', 'aGVs\r\nbG8=\n'].map(x, string(base64.decode(x)))", json!(["hello", "hello", "hello"])),
        (r"base64.decodeUrl('____') == b'\xff\xff\xff'", json!(true)),
        ("json.parse(json).a", json!([1, 2.5])),
        (r#"['7', ' "x" ', '\ufeff[]', '', '{', '1,"v":2'].map(x, json.parse(x))"#, json!([7, "x", [], null, null, null])),
        ("json.encode(json.parse('[0.12345678901234567890123]'))", json!("[0.12345678901234567890123]")),
        ("regex.extract(url, '(?:&|^)id=([^&]*)')", json!("42")),
        ("[regex.extract(url, '[0-9]+'), regex.extract(url, p), regex.extract(url, '(x*)')]", json!(["1", "b", null])),
        ("[regex.extract(url, 'x').orValue('none'), regex.extract(url, 'x').hasValue(), url.size().value()]", json!(["none", false, 27])),
        (r"[regex.extractAll(url, r'=(\d+)'), regex.extractAll('流式', '')]", json!([["1", "42"], ["", "", ""]])),
        (r"regex.replace('foo bar', '(fo)o (ba)r', r'\2\\ \1$1')", json!(r"ba\ fo$1")),
        ("[0, 2, -1].map(n, regex.replace('banana', 'a', 'x', n))", json!(["banana", "bxnxna", "bxnxnx"])),
        ("regex.replace('流式', '', '-')", json!("-流-式-")),
        ("[url.split('/')[1], url.split('/')[4], url.split('流')[1]]", json!(["", "流?q=1&id=42", "?q=1&id=42"])),
    ];
    for (source, expected) in cases {
        assert_eq!(evaluate(source, &build_record()), Ok(expected), "{source}");
    }
}

#[test]
fn each_invalid_call_names_its_cause() {
    for (source, expected) in [
        ("[1, hash].sort()", "cannot compare"),
        ("l.sortBy(x)", "`sortBy` takes a variable and a key"),
        ("l.slice(1, 5)", "cannot slice a list of 4 items from 1 to 5"),
        ("base64.decode(url)", "is not Base64"),
        ("base64.encod(url)", "did you mean `base64.encode`?"),
        ("hash.md5(l)", "`hash.md5` does not take (list"),
        ("regex.extract(url, '(a)(b)')", "more than one capture group"),
        ("regex.extract(url, p + p)", "more than one capture group"),
        (r"regex.replace(url, '(a)', r'\2')", r"has `\2`"),
        ("regex.extract(url, 'x').value()", "does not take (null)"),
        ("url.split('/')[5]", "there is no 5 in list"),
    ] {
        let error = evaluate(source, &build_record()).unwrap_err().to_string();
        assert!(error.contains(expected), "{source}: {error}");
    }
}

#[test]
fn deeply_nested_json_is_an_error() {
    let record = json!({"text": "[".repeat(100_000) + &"]".repeat(100_000)});
    assert!(evaluate("json.parse(text)", &record).is_err());
}

#[test]
fn random_replacements_give_text_or_an_error() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let replacement: String =
            (0..rng.u8(..6)).filter_map(|_| rng.choice(['\\', '0', '1', '2', '流'])).collect();
        match evaluate("regex.replace('流a', '(a)|', r)", &json!({"r": replacement})) {
            Ok(value) => assert!(value.as_str().unwrap().contains('流'), "{replacement}"),
            Err(error) => assert!(error.to_string().starts_with("the replacement"), "{error}"),
        }
    }
}
