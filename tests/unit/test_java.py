import hashlib
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from processor.localkafka import LocalKafkaError, fetch_classpath, find_java, kafka_classpath

JAR = b"the jar's bytes"


@pytest.fixture
def java(tmp_path, monkeypatch):
    """Makes the only `java` on PATH one that prints the given banner."""
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(banner):
        (tmp_path / "java").write_text(f"#!/bin/sh\necho '{banner}' >&2\n")
        (tmp_path / "java").chmod(0o755)

    return install


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A Maven repository on disk, with no remote one behind it. Gives the path of its one jar."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("jgo.maven._core.DEFAULT_LOCAL_REPOS", [tmp_path])
    monkeypatch.setattr("jgo.maven._core.DEFAULT_REMOTE_REPOS", {})
    jar = tmp_path / "group/name/1.0/name-1.0.jar"
    jar.parent.mkdir(parents=True)
    return jar


@pytest.fixture
def sums(tmp_path):
    path = tmp_path / "example.sha256"
    path.write_text(f"{hashlib.sha256(JAR).hexdigest()}  group:name:1.0\n")
    return path


@pytest.mark.parametrize(
    ("banner", "cause"),
    [
        (None, "none was found"),
        ("Unable to locate a Java Runtime.", "none was found"),
        ('openjdk version "11.0.2" 2019-01-15', "is version 11.0.2"),
        ('java version "1.8.0_402"', "is version 1.8.0_402"),
    ],
)
def test_one_line_says_how_to_get_java(java, banner, cause):
    if banner:
        java(banner)
    with pytest.raises(LocalKafkaError, match=rf"\A.*needs Java 17 or later.*apt install.*{cause}.*\Z"):
        find_java()


@pytest.mark.parametrize("version", ["17.0.15", "21", "26-ea"])
def test_a_recent_java_is_taken(java, tmp_path, version):
    java(f'openjdk version "{version}" 2025-04-15')
    assert find_java() == str(tmp_path / "java")


def test_a_jar_is_fetched_once(repository, sums):
    repository.write_bytes(JAR)
    first = fetch_classpath(sums)
    repository.unlink(missing_ok=True)
    assert fetch_classpath(sums) == first
    assert Path(first).read_bytes() == JAR


def test_a_damaged_cached_jar_is_fetched_again(repository, sums):
    repository.write_bytes(JAR)
    Path(fetch_classpath(sums)).write_bytes(b"cut sho")
    repository.write_bytes(JAR)
    assert Path(fetch_classpath(sums)).read_bytes() == JAR


def test_a_jar_with_another_sum_is_refused_and_not_cached(repository, sums, tmp_path):
    repository.write_bytes(b"something else")
    with pytest.raises(LocalKafkaError, match=r"Refusing group:name:1\.0"):
        fetch_classpath(sums)
    assert not list((tmp_path / "cache").rglob("*.jar"))


def test_a_jar_that_cannot_be_fetched_is_named(repository, sums):
    with pytest.raises(LocalKafkaError, match=r"Could not fetch group:name:1\.0"):
        fetch_classpath(sums)


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.headers["Authorization"] == "Basic " + b64encode(b"builder:p@ss/word").decode()
        self.send_response(200 if is_known and self.path == "/all/group/name/1.0/name-1.0.jar" else 404)
        self.end_headers()
        self.wfile.write(JAR)


def test_jars_come_from_the_mirror_in_mavens_settings(repository, sums, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        (tmp_path / ".m2").mkdir()
        (tmp_path / ".m2/settings.xml").write_text(f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0">
          <mirrors>
            <mirror><id>rest</id><mirrorOf>*,!central</mirrorOf><url>{url}/rest</url></mirror>
            <mirror><id>all</id><mirrorOf>external:*</mirrorOf><url>{url}/all/</url></mirror>
          </mirrors>
          <servers>
            <server><id>all</id><username>builder</username><password>${{env.MIRROR_PASSWORD}}</password></server>
          </servers>
        </settings>""")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            monkeypatch.setenv("MIRROR_PASSWORD", "mistyped")
            with pytest.raises(LocalKafkaError, match=f"{url}/all") as refusal:
                fetch_classpath(sums)
            assert "mistyped" not in str(refusal.value)
            monkeypatch.setenv("MIRROR_PASSWORD", "p@ss/word")
            assert Path(fetch_classpath(sums)).read_bytes() == JAR
        finally:
            server.shutdown()


def test_an_unknown_kafka_version_lists_the_known_ones():
    with pytest.raises(LocalKafkaError, match=r"is 2\.8\.0; use 4\."):
        kafka_classpath("2.8.0")
