//! Tests of CSV dialects and malformed CSV.

use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory};

fn read_csv(content: &str, decode: Value) -> CommandOutput {
    let directory = TestDirectory::new();
    directory.write_file("in.csv", content);
    let mut settings =
        json!({"format": "csv", "fields": ["name", "size"], "types": {"size": "int"}});
    settings.as_object_mut().unwrap().extend(decode.as_object().unwrap().clone());
    let spout = json!({"replicas": 3, "file": {"path": "in.csv"}, "decode": settings});
    directory.write_manifest(json!({"spouts": {"read": spout}, "bolts": {"show": {"inputs": [{"from": "read"}], "print": {}}}})).run_gale("run job.yaml")
}

#[test]
fn a_file_gives_the_same_rows_in_every_dialect() {
    let canonical = "name,note,size\n\"a,;\t\"\"b\"\"\n\n热\",,1\n5\" disk,x,2\n";
    let replace_separator =
        |separator: &str| canonical.replace(",;", "\0").replace(',', separator).replace('\0', ",;");
    for content in [
        canonical.into(),
        canonical.trim_end().into(),
        format!("\u{feff}{}", canonical.replace('\n', "\r\n").replace("\r\n\r\n", "\n\n")),
        replace_separator(";"),
        replace_separator("\t"),
        format!("sep=;\nSizes, by name;;\n;;\n\n{};;\n", replace_separator(";")),
        canonical.replace("name,note,size", " Name ,\"NOTE\", \"Size\""),
        canonical.replace("5\" disk", "name,note,size\n5\" disk"),
    ] {
        let expected = [
            json!({"name": "a,;\t\"b\"\n\n热", "size": 1}),
            json!({"name": "5\" disk", "size": 2}),
        ];
        assert_eq!(read_csv(&content, json!({})).into_rows(), expected, "{content:?}");
    }
    let expected = [json!({"name": "a", "size": 1})];
    assert_eq!(read_csv("a|1\n", json!({"header": false, "separator": "|"})).into_rows(), expected);
    assert_eq!(read_csv("", json!({})).into_rows(), [] as [Value; 0]);
}

#[test]
fn ambiguous_or_malformed_input_is_rejected_with_the_cause() {
    for (content, exit_code, expected_message) in [
        ("name,weight\na,1\n", 1, "no column `size` is among [name, weight]"),
        ("a,1\n", 1, "set `header: false`"),
        ("name,Size,SIZE\na,1,2\n", 1, "2 columns are named `size`"),
        ("name,size\ra,1\r", 1, "CR alone"),
        ("name,size\na,1,5\n", 3, "the row has 3 columns, expected 2"),
        ("name,size\na\n", 3, "`size` is missing"),
        ("name,size\n\"a,1\nb,2\n", 3, "at byte 10: a quote is never closed"),
    ] {
        read_csv(content, json!({})).assert_exit(exit_code, expected_message);
    }
}
