"""Resolves and compiles the Java programs that only some runs need, so that tests/install can omit them."""

import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from harness import REPOSITORY, TARGET

POM = REPOSITORY / "tests/servers/pom.xml"


def is_outdated(output: Path, inputs: Iterable[Path]) -> bool:
    return not output.exists() or any(path.stat().st_mtime > output.stat().st_mtime for path in inputs)


def run_maven(pom: Path, *arguments: str) -> None:
    command = ["mvn", "--batch-mode", "--quiet", "--file", str(pom), *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def resolve_class_path(profile: str) -> str:
    """Returns the class path of `profile` in `POM`. Maven downloads the missing libraries."""
    output = TARGET / f"{profile}.classpath"
    if is_outdated(output, [POM]):
        goal = ["dependency:build-classpath", "-Dmdep.regenerateFile", f"-Dmdep.outputFile={output}"]
        run_maven(POM, "--activate-profiles", profile, *goal)
    return output.read_text()


def build_jar(name: str, sources: list[Path], class_path: str) -> Path:
    """Compiles `sources` to `name`.jar unless that is up to date, and returns its path. Warnings fail."""
    classes, jar = TARGET / "java" / name, TARGET / f"java/{name}.jar"
    if is_outdated(jar, [POM, *sources]):
        shutil.rmtree(classes, ignore_errors=True)
        classes.mkdir(parents=True)
        # The excluded warnings are about the libraries' jars, and about classes that are never stored.
        options = ["-Xlint:all,-serial,-path,-classfile", "-Werror", "-proc:none"]
        subprocess.run(["javac", *options, "-cp", class_path, "-d", classes, *sources], check=True)
        Path(shutil.make_archive(str(classes), "zip", classes)).rename(jar)
    return jar


def install_storm_home() -> Path:
    """Returns a directory with the `lib-worker` of Storm's distribution, for `STORM_HOME`."""
    libraries = TARGET / "java/storm-home/lib-worker"
    if is_outdated(libraries, [POM]):
        paths = [Path(path) for path in resolve_class_path("storm-client").split(":")]
        shutil.rmtree(libraries, ignore_errors=True)
        libraries.mkdir(parents=True)
        for path in paths:
            (libraries / path.name).symlink_to(path)
    return libraries.parent


def download_flux_jar() -> Path:
    """Returns the jar of Flux. It cannot be a dependency in `POM`, because its parent is not published."""
    jar = TARGET / "java/flux-core.jar"
    if not jar.exists():
        options = [f"-DoutputDirectory={jar.parent}", "-Dmdep.stripVersion"]
        run_maven(POM, "dependency:copy", "-Dartifact=org.apache.storm:flux-core:2.8.3", *options)
    return jar


def build_example_jar() -> Path:
    """Builds examples/storm-jobs with its dependencies unless that is up to date, and returns the jar."""
    project, output = REPOSITORY / "examples/storm-jobs", TARGET / "java/storm-jobs"
    jar = output / "storm-jobs.jar"
    if is_outdated(jar, [project / "pom.xml", *project.rglob("*.java")]):
        shutil.rmtree(output, ignore_errors=True)
        run_maven(project / "pom.xml", "package", f"-Doutput.directory={output}")
    return jar
