"""The mirror of Maven Central that ~/.m2/settings.xml names."""

import os
import re
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from processor.localkafka.errors import LocalKafkaError


def central_mirror() -> str | None:
    """Its URL, with the login of its <server>. As in Maven, a mirror of `central` alone comes before any pattern."""
    path = Path.home() / ".m2" / "settings.xml"
    if not path.exists():
        return None
    try:
        settings = ElementTree.parse(path)
    except (OSError, ElementTree.ParseError) as error:
        raise LocalKafkaError(f"Cannot read {path}: {error}") from error
    mirrors = [each for each in settings.iterfind("{*}mirrors/{*}mirror") if _covers_central(_text(each, "mirrorOf"))]
    if not mirrors:
        return None
    mirror = min(mirrors, key=lambda each: _text(each, "mirrorOf") != "central")
    url = _text(mirror, "url").rstrip("/")
    for server in settings.iterfind("{*}servers/{*}server"):
        if _text(server, "id") == _text(mirror, "id") and _text(server, "username"):
            login = ":".join(quote(_text(server, part), safe="") for part in ("username", "password"))
            return url.replace("://", f"://{login}@", 1)
    return url


def without_login(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def _covers_central(pattern: str) -> bool:
    names = {name.strip() for name in pattern.split(",")}
    return "!central" not in names and bool(names & {"central", "*", "external:*"})


def _text(element: ElementTree.Element, name: str) -> str:
    text = element.findtext(f"{{*}}{name}", "").strip()
    return re.sub(r"\$\{env\.(\w+)\}", lambda variable: os.environ.get(variable[1], ""), text)
