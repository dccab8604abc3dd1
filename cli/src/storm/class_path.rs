//! The jars of a Storm topology: Gale's Java SDK, Storm's libraries, and the user's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gale_topology::artifact;
use tokio::process::Command;

use crate::args::JarInvocation;
use crate::artifacts::compute_digest;
use crate::error::create_input_error;

/// The path and the content of each file in `sdk/java/src`.
const SDK_SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/java_sources.rs"));

/// The absolute paths of the jars, in the order of the class path.
pub struct ClassPath {
    /// The SDK is first, because it replaces Storm's `LocalCluster` and `InprocMessaging`.
    pub libraries: Vec<PathBuf>,
    pub jar: PathBuf,
}

impl ClassPath {
    /// Finds the jars, and compiles the SDK unless it is cached.
    pub async fn resolve(invocation: &JarInvocation) -> Result<Self> {
        let jar = resolve_jar(invocation.command[0].as_ref())?;
        let mut libraries = Vec::new();
        if let Some(home) = get_path_variable("STORM_HOME") {
            libraries.extend(list_jars(&home.join("lib-worker"))?);
            libraries.extend(list_jars(&home.join("extlib")).unwrap_or_default());
        }
        for entry in invocation.jars.iter().filter(|entry| !entry.is_empty()) {
            let path = Path::new(entry.strip_suffix("/*").unwrap_or(entry));
            libraries.extend(if path.is_dir() {
                list_jars(path)?
            } else {
                vec![resolve_jar(path)?]
            });
        }
        let mut class_path = ClassPath { libraries, jar };
        let sdk = class_path.build_sdk().await?;
        class_path.libraries.insert(0, sdk);
        Ok(class_path)
    }

    /// Returns the class path of `main`, which also has the directories of `storm.yaml`.
    pub fn format_for_main(&self) -> Result<OsString> {
        let directories = get_path_variable("STORM_CONF_DIR")
            .or_else(|| Some(get_path_variable("STORM_HOME")?.join("conf")));
        let paths = self.libraries.iter().chain([&self.jar]).chain(&directories);
        std::env::join_paths(paths)
            .map_err(|_| create_input_error("the path of a jar contains `:`"))
    }

    /// Returns the path of the SDK's jar. It is compiled against this class path, once for each version.
    async fn build_sdk(&self) -> Result<PathBuf> {
        let cache = std::path::absolute(artifact::get_directory())?;
        let digest = compute_digest(&serde_json::to_vec(SDK_SOURCES)?);
        let sdk = cache.join(format!("sdk-{}.jar", &digest[..16]));
        if sdk.is_file() {
            return Ok(sdk);
        }
        let directory = (std::fs::create_dir_all(&cache)
            .and_then(|()| tempfile::tempdir_in(&cache)))
        .with_context(|| format!("cannot write to {}", cache.display()))?;
        for (name, content) in SDK_SOURCES {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(directory.path()))?;
            std::fs::write(path, content)?;
        }
        let mut compiler = Command::new(find_java_tool("javac"));
        compiler
            .args(["-J-XX:TieredStopAtLevel=1", "--release", "17", "-encoding", "UTF-8"])
            .args(["-proc:none", "-nowarn", "-Xmaxerrs", "1", "-d", "classes", "-cp"])
            .arg(self.format_for_main()?)
            .args(SDK_SOURCES.iter().map(|(name, _)| name));
        run_jdk_tool(compiler, directory.path()).await.map_err(|error| {
            create_input_error(format!(
                "cannot compile Gale's Java SDK, which needs a JDK 17 or later, and Storm 2.8 in STORM_HOME or --jars: {error:#}"
            ))
        })?;
        // With a fixed date, equal classes give an equal digest, and so do not replace the pods.
        let mut archiver = Command::new(find_java_tool("jar"));
        archiver.args(["--create", "--no-manifest", "--date=2000-01-01T00:00:00Z"]);
        archiver.args(["--file", "sdk.jar", "-C", "classes", "."]);
        run_jdk_tool(archiver, directory.path()).await?;
        std::fs::rename(directory.path().join("sdk.jar"), &sdk)?;
        Ok(sdk)
    }
}

async fn run_jdk_tool(mut command: Command, directory: &Path) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.current_dir(directory).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program}: {}", errors.lines().next().unwrap_or_default());
    Ok(())
}

/// Returns the program `name` in `JAVA_HOME`, or else the name itself, for a search of `PATH`.
pub fn find_java_tool(name: &str) -> PathBuf {
    get_path_variable("JAVA_HOME").map_or(name.into(), |home| home.join("bin").join(name))
}

fn get_path_variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(name)?).ok()
}

fn create_path_error(path: &Path, cause: impl std::fmt::Display) -> anyhow::Error {
    create_input_error(format!("{}: {cause}", path.display()))
}

fn resolve_jar(path: &Path) -> Result<PathBuf> {
    let metadata = path.metadata().map_err(|error| create_path_error(path, error))?;
    ensure!(metadata.is_file(), create_path_error(path, "expected a jar file"));
    Ok(std::path::absolute(path)?)
}

/// Returns the jars in `directory`, sorted by name.
fn list_jars(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut jars = Vec::new();
    for entry in directory.read_dir().map_err(|error| create_path_error(directory, error))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jar")) {
            jars.push(resolve_jar(&path)?);
        }
    }
    jars.sort();
    Ok(jars)
}
