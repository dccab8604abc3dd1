use std::process::Command;

#[test]
fn the_manifest_runs_on_two_workers() {
    let state = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_word-count"));
    let output = command
        .args(["run", "word-count.yaml", "--workers=2", "--state"])
        .arg(state.path())
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains(r#"{"word":"the","count":1500}"#),
        "{output:?}"
    );
}
