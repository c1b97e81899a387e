"""Who may see IDs: whoever has the token, or with none set, this machine alone."""

import hashlib
import hmac
from base64 import b64decode
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from processor.settings import Settings, is_loopback
from processor.web.errors import Forbidden, Unauthorized

NO_TOKEN = (
    "the status page and look-ups are off, because http_host is not loopback and no token is set; "
    "give every worker the same THRESHOLD_HTTP_TOKEN or THRESHOLD_HTTP_TOKEN_FILE"
)


def lacks_token(settings: Settings) -> bool:
    return settings.http_token is None and not is_loopback(settings.http_host)


def check(request: web.Request, settings: Settings) -> None:
    if lacks_token(settings):
        raise Forbidden(NO_TOKEN)
    if settings.http_token is not None:
        # Digests have one length, so the time taken tells nothing of the token's.
        if not hmac.compare_digest(_digest(_offered(request)), _digest(settings.http_token.get_secret_value())):
            raise Unauthorized(
                "the token is missing or wrong; send the workers' http_token as 'Authorization: Bearer TOKEN', "
                "or in a browser as the password, with any user name"
            )
    elif not _names_this_machine(request, settings):
        # A web site can point its own name at 127.0.0.1, and so read this page from a visitor's browser.
        raise Forbidden("the Host header is not loopback; use 127.0.0.1 or localhost, or set THRESHOLD_HTTP_TOKEN")


def _offered(request: web.Request) -> str:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(credentials).decode().partition(":")[2]
    return credentials.strip() if scheme.lower() == "bearer" else ""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()


def _names_this_machine(request: web.Request, settings: Settings) -> bool:
    with suppress(ValueError):
        if host := urlsplit(f"//{request.host}").hostname:
            return is_loopback(host) or host == urlsplit(settings.http_advertised_url or "").hostname
    return False
