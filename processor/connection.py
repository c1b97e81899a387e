"""How every Kafka client of the product connects: the brokers, TLS and SASL."""

import logging
import math
import ssl
import time
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlsplit

import msgspec
from aiokafka import AIOKafkaClient
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from processor.settings import Settings, SettingsError, read_secret

TOKEN_REFUSED = "the broker refused the OAuth token; check its expiry, issuer and audience"

_TOKEN_REQUEST_TIMEOUT_SECONDS = 10
_TOKEN_LIFETIME_USED = 0.8


def connection_options(settings: Settings) -> dict[str, Any]:
    """Keyword arguments for an aiokafka producer, consumer or admin client. Raises SettingsError."""
    options: dict[str, Any] = {"bootstrap_servers": settings.brokers, "security_protocol": settings.protocol}
    if "SSL" in settings.protocol:
        options["ssl_context"] = _ssl_context(settings)
    if settings.sasl_mechanism:
        options["sasl_mechanism"] = settings.sasl_mechanism
        logging.getLogger("aiokafka.conn").addFilter(_holds_no_login)
    if settings.sasl_password:
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    if settings.sasl_mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = _Tokens(settings)
    return options


def check_token_accepted(client: AIOKafkaClient, settings: Settings) -> None:
    """Call after bootstrap: aiokafka misses a token's refusal, and takes the empty answer after it for the cluster."""
    if settings.sasl_mechanism == "OAUTHBEARER" and not client.cluster.brokers():
        raise KafkaConnectionError(TOKEN_REFUSED)


def bootstrap_again_when_lost(client: AIOKafkaClient) -> None:
    """Left alone, aiokafka dials the brokers that it knows for ever, even when all have moved."""
    update = client._metadata_update

    async def update_or_bootstrap(*arguments: object) -> bool:
        if await update(*arguments):
            return True
        with suppress(KafkaConnectionError):
            await client.bootstrap()
            return bool(await update(*arguments))
        return False

    client._metadata_update = update_or_bootstrap


def _holds_no_login(record: logging.LogRecord) -> bool:
    """At DEBUG, aiokafka logs every request whole, passwords and tokens included."""
    return not any(type(argument).__name__.startswith("SaslAuthenticate") for argument in record.args or ())


def _verifying_context(authorities: Path | None) -> ssl.SSLContext:
    """A context that verifies the certificate's chain and host name. No setting turns that off."""
    context = ssl.create_default_context(cafile=authorities)
    # From Python 3.13 on, this refuses authorities that Java takes, such as those of a plain `openssl req -x509`.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _ssl_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = _verifying_context(settings.ssl_ca_file)
    except OSError as error:
        raise SettingsError(
            f"ssl_ca_file is {str(settings.ssl_ca_file)!r} ({error.strerror}); use a file of PEM certificates"
        ) from None
    if settings.ssl_cert_file:
        # Given no password at all, OpenSSL would wait for one on the terminal.
        password = settings.ssl_key_password.get_secret_value() if settings.ssl_key_password else ""
        try:
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password)
        except OSError as error:
            raise SettingsError(
                f"ssl_cert_file, ssl_key_file and ssl_key_password do not give a certificate and its key "
                f"({error.strerror}); use PEM files that belong together, and the key's password"
            ) from None
    return context


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """The token for each new connection: given, read from its file, or granted for client credentials."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._granted = ""
        self._renew_at = -math.inf

    async def token(self) -> str:
        settings = self._settings
        try:
            if settings.oauth_token_file:
                return read_secret("oauth_token_file", settings.oauth_token_file)
        except SettingsError as error:
            # aiokafka retries a connection error, and the file may be in the middle of its renewal.
            raise KafkaConnectionError(str(error)) from None
        if settings.oauth_token:
            return settings.oauth_token.get_secret_value()
        if (now := time.monotonic()) >= self._renew_at:
            grant = await _request_token(settings)
            self._granted, self._renew_at = grant.access_token, now + grant.expires_in * _TOKEN_LIFETIME_USED
        return self._granted

    def extensions(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self._settings.oauth_extensions)


def _proxy_for(url: str) -> str | None:
    """By HTTPS_PROXY and NO_PROXY. Plain HTTP is for loopback alone, and would show a proxy the secret."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    if parts.scheme != "https" or not (proxy := getproxies().get("https")) or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _request_token(settings: Settings) -> _Grant:
    """The client credentials grant of RFC 6749, section 4.4."""
    import aiohttp  # Slow to import, and most commands never get here.

    secret = settings.oauth_client_secret.get_secret_value() if settings.oauth_client_secret else ""
    login = b64encode(f"{quote_plus(settings.oauth_client_id or '')}:{quote_plus(secret)}".encode()).decode()
    form = {"grant_type": "client_credentials"} | ({"scope": settings.oauth_scope} if settings.oauth_scope else {})
    trusted = _verifying_context(None)
    if settings.ssl_ca_file:
        trusted.load_verify_locations(settings.ssl_ca_file)
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TOKEN_REQUEST_TIMEOUT_SECONDS)) as session,
            session.post(
                str(settings.oauth_token_url),
                data=form,
                headers={"Authorization": f"Basic {login}"},
                ssl=trusted,
                proxy=_proxy_for(str(settings.oauth_token_url)),
                allow_redirects=False,
            ) as response,
        ):
            if response.status == 200:
                return msgspec.json.decode(await response.read(), type=_Grant, strict=False)
            cause = f"HTTP status {response.status}"
    except aiohttp.ClientHttpProxyError as error:  # This error and the next may quote the proxy's password.
        cause = f"the proxy answered with HTTP status {error.status}"
    except aiohttp.InvalidURL:
        cause = "it, or HTTPS_PROXY, is no valid URL"
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        cause = f"{type(error).__name__}: {error}"
    raise KafkaConnectionError(f"oauth_token_url gave no token ({cause})")
