//! Single scenarios of deletion and rotation, on a paused clock.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use gale_spi::DataLoss;
use serde_json::json;

use super::model::Reader;

/// A spout that follows `app.log`, and has committed the content that the file had at first.
struct Fixture {
    directory: tempfile::TempDir,
    reader: Reader,
}

impl Fixture {
    async fn start(content: &str, is_container_log: bool) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("logs/live/app.log");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        // A later write must get a later mtime, however coarse the file system's clock is.
        File::open(&path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(60))
            .unwrap();
        let mut reader = Reader::new(
            json!({"file": {"path": path, "follow": true, "containerLog": is_container_log}}),
        );
        reader.restart();
        reader.read_batches(usize::MAX).await;
        reader.commit();
        Fixture { directory, reader }
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join("logs/live").join(name)
    }

    fn append_text(&self, name: &str, text: &str) {
        let mut file = File::options().create(true).append(true).open(self.get_path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn rename_file(&self, from: &str, to: &str) {
        fs::rename(self.get_path(from), self.get_path(to)).unwrap();
    }

    fn delete_file(&self, name: &str) {
        fs::remove_file(self.get_path(name)).unwrap();
    }

    async fn assert_lines(&mut self, expected: &[&str]) {
        self.reader.read_to_end().await.unwrap();
        assert_eq!(self.reader.committed, expected);
    }

    async fn assert_loss(&mut self, expected: &str) {
        let loss: DataLoss = self.reader.read_to_end().await.unwrap_err().downcast().unwrap();
        assert!(loss.0.contains(expected), "{loss}");
    }
}

#[tokio::test(start_paused = true)]
async fn deleted_file_is_read_to_its_end_through_its_descriptor() {
    for content in ["", "one\n"] {
        let mut fixture = Fixture::start(content, false).await;
        fixture.reader.read_to_end().await.unwrap();
        fixture.append_text("app.log", "two\nunterminated");
        fixture.delete_file("app.log");
        let expected: Vec<_> = content.lines().chain(["two", "unterminated"]).collect();
        fixture.assert_lines(&expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn live_file_that_is_gone_at_a_restart_is_counted_as_a_possible_loss() {
    let mut fixture = Fixture::start("a\n", false).await;
    fixture.reader.follower = None;
    fixture.append_text("app.log", "b\n");
    fixture.delete_file("app.log");
    fixture.reader.restart();
    fixture.assert_lines(&["a"]).await;
    assert_eq!(fixture.reader.follower.unwrap().tracker.losses.possible_losses.get(), 1.0);
}

#[tokio::test(start_paused = true)]
async fn checkpointed_size_beyond_the_offset_is_a_loss_on_each_restart() {
    let mut fixture = Fixture::start("one\n", false).await;
    fixture.append_text("app.log", "two\n");
    fixture.reader.read_batches(0).await;
    fixture.reader.commit();
    fixture.delete_file("app.log");
    for _ in 0..2 {
        fixture.reader.restart();
        fixture.assert_loss("had at least 8 bytes and had been read up to offset 4").await;
    }
}

#[tokio::test(start_paused = true)]
async fn uncommitted_lines_of_a_deleted_file_are_a_loss_and_committed_ones_are_not() {
    for is_committed in [false, true] {
        let mut fixture = Fixture::start("one\n", false).await;
        fixture.append_text("app.log", "two\n");
        fixture.reader.read_batches(usize::MAX).await;
        fixture.delete_file("app.log");
        if is_committed {
            fixture.reader.commit();
            fixture.reader.restart();
            fixture.assert_lines(&["one", "two"]).await;
        } else {
            fixture.reader.restart();
            fixture.assert_loss("were read after the last checkpoint").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unread_bytes_that_a_copy_lacks_are_a_loss() {
    let mut fixture = Fixture::start("one\n", false).await;
    fs::copy(fixture.get_path("app.log"), fixture.get_path("app.log.1")).unwrap();
    fixture.append_text("app.log", "two\n");
    fixture.reader.read_batches(0).await;
    fs::write(fixture.get_path("app.log"), "").unwrap();
    fixture.assert_loss("lacks the unread bytes from offset 4").await;
}

#[tokio::test(start_paused = true)]
async fn archive_with_a_new_mtime_is_a_loss_unless_the_log_was_read_through_its_descriptor() {
    for is_running in [false, true] {
        let mut fixture = Fixture::start("one\n", false).await;
        fixture.rename_file("app.log", "app.log.1");
        fixture.append_text("app.log.1.xz", &"x".repeat(100));
        fixture.delete_file("app.log.1");
        if is_running {
            fixture.assert_lines(&["one"]).await;
        } else {
            fixture.reader.restart();
            fixture.assert_loss("app.log.1.xz was written after").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn partial_line_is_joined_across_a_rotation_with_a_restart_after_any_step() {
    for restart_step in 0..4 {
        let mut fixture =
            Fixture::start("T stdout F one\nT stdout P a\nT stderr F two\n", true).await;
        for step in 0..4 {
            match step {
                0 => fixture.rename_file("app.log", "app.log.1"),
                1 => fixture.append_text("app.log", "T stdout P b\n"),
                2 => fixture.delete_file("app.log.1"),
                _ => fixture.append_text("app.log", "T stdout F c\nT stdout F three\n"),
            }
            if step == restart_step {
                fixture.reader.restart();
            }
            // A search for rotated files may delay a read by some polls.
            for _ in 0..3 {
                fixture.reader.read_batches(usize::MAX).await;
            }
            fixture.reader.commit();
        }
        fixture.assert_lines(&["one", "two", "abc", "three"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn generations_are_read_by_the_scheme_of_the_found_log_and_other_files_are_not() {
    for [first, second, unrelated] in [
        ["app.2.log", "app.1.log", "app-2.log"],
        ["app-20270107.log", "app-20270108.log", "app-2.log"],
        ["../app_9.old", "../app_10.old", "app_11.old"],
    ] {
        let mut fixture = Fixture::start("one\n", false).await;
        fixture.reader.follower = None;
        fixture.rename_file("app.log", first);
        fixture.append_text(second, "two\n");
        fixture.append_text(unrelated, "unrelated\n");
        fixture.reader.restart();
        fixture.assert_lines(&["one", "two"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn distant_directory_is_searched_once_a_log_has_been_rotated_into_it() {
    let mut fixture = Fixture::start("one\n", false).await;
    fs::create_dir_all(fixture.get_path("../../archive/old")).unwrap();
    fixture.rename_file("app.log", "../../archive/old/app.log.1");
    fixture.append_text("app.log", "two\n");
    fixture.assert_lines(&["one", "two"]).await;
    fixture.reader.follower = None;
    fixture.append_text("app.log", "three\n");
    fixture.rename_file("app.log", "../../archive/old/app.log.2");
    fixture.append_text("../../archive/old/app.log.3", "four\n");
    fixture.reader.restart();
    fixture.assert_lines(&["one", "two", "three", "four"]).await;
}

#[tokio::test(start_paused = true)]
async fn missing_number_among_the_generations_since_the_checkpoint_is_a_loss() {
    for (known, later, is_loss, warning_count) in [
        ("app.log.3", &["app.log.1"][..], true, 0.0),
        ("app.7.log", &["app.9.log"], true, 0.0),
        ("app.log.3", &["app.log.2", "app.log.1"], false, 0.0),
        ("app.log.3", &["app.log.2"], false, 1.0),
        ("app.log.1", &[], false, 0.0),
    ] {
        let mut fixture = Fixture::start("one\n", false).await;
        fixture.reader.follower = None;
        fixture.rename_file("app.log", known);
        later.iter().for_each(|name| fixture.append_text(name, &format!("{name}\n")));
        fixture.reader.restart();
        if is_loss {
            fixture.assert_loss("the later generation with the number").await;
        } else {
            fixture.reader.read_to_end().await.unwrap();
            assert_eq!(fixture.reader.committed.len(), 1 + later.len());
        }
        let losses = &fixture.reader.follower.as_ref().unwrap().tracker.losses;
        assert_eq!(losses.possible_losses.get(), warning_count, "{known} {later:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn record_that_a_rotation_split_before_the_first_start_is_joined() {
    for (rotated, pattern, expected) in [
        ("old/app.log.1", "*/app.log*", &["one", "abc", "two"][..]),
        ("old/app.log.1", "live/app.log", &["abc", "two"]),
        ("live/app.log.20270101-000000", "live/app.log", &["abc", "two"]),
    ] {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [
            (rotated, "T stdout F one\nT stdout P a\nT stdout P b\n"),
            ("live/app.log", "T stdout F c\nT stdout F two\n"),
        ] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let rotated_file = File::open(root.path().join(rotated)).unwrap();
        rotated_file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        let path = root.path().join(pattern);
        let mut reader =
            Reader::new(json!({"file": {"path": path, "follow": true, "containerLog": true}}));
        for _ in 0..2 {
            reader.restart();
            reader.read_to_end().await.unwrap();
            assert_eq!(reader.committed, expected, "{rotated} {pattern}");
        }
    }
}
