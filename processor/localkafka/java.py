"""Finds Java, and fetches jars by name into a checked per-user cache."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.console import Console
from rich.progress import track

from processor.localkafka.errors import LocalKafkaError
from processor.localkafka.mirror import central_mirror, without_login

_OLDEST_JAVA = 17
_GET_JAVA = (
    f"The local Kafka broker needs Java {_OLDEST_JAVA} or later"
    " (`apt install default-jre-headless` or `brew install --cask temurin`)"
)


def find_java() -> str:
    """The path of a recent enough `java`: from JAVA_HOME if it has one, else from PATH."""
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which(Path(home, "bin", "java"))) or shutil.which("java")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "((\d+)[^"]*)"', banner)
    if not java or not version:
        raise LocalKafkaError(f"{_GET_JAVA}; none was found in JAVA_HOME or on PATH.")
    if int(version[2]) < _OLDEST_JAVA:
        raise LocalKafkaError(f"{_GET_JAVA}; {java} is version {version[1]}.")
    return java


def fetch_classpath(sums: Path) -> str:
    """A class path of the jars in `sums`, each line of which is `SHA-256  group:name:version`.

    A jar that is missing from the cache, or differs from its sum, is downloaded first.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "threshold", "jars")
    wanted = {name: digest for digest, name in map(str.split, sums.read_text().splitlines())}
    paths = {name: cache / f"{name.replace(':', '-')}.jar" for name in wanted}
    missing = [name for name, path in paths.items() if not path.exists() or _sha256(path) != wanted[name]]
    if missing:
        pool = ThreadPoolExecutor(max_workers=4)
        try:
            downloads = [pool.submit(_download, name, wanted[name], paths[name]) for name in missing]
            for download in track(downloads, f"Fetching jars for {sums.stem}", console=Console(stderr=True)):
                download.result()
        finally:
            pool.shutdown(cancel_futures=True)
    return os.pathsep.join(map(str, paths.values()))


def _download(name: str, digest: str, target: Path) -> None:
    from jgo.maven import MavenContext  # Half a second to import, and needed on first use only.

    group, artifact, version = name.split(":")
    mirror = central_mirror()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Only a whole, checked jar is moved into the cache, so runs may overlap or be interrupted.
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            maven = MavenContext(
                repo_cache=Path(scratch), remote_repos={"mirror": mirror} if mirror else None, timeout=60
            )
            jar = maven.project(group, artifact).at_version(version).artifact().resolve()
            if (found := _sha256(jar)) != digest:
                raise LocalKafkaError(f"Refusing {name}: its SHA-256 is {found}, and should be {digest}.")
            jar.replace(target)
    except (OSError, RuntimeError) as error:
        raise LocalKafkaError(f"Could not fetch {name} into {target.parent}: {without_login(str(error))}") from None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
