"""Settings: arguments or flags first, then THRESHOLD_* variables, then a TOML file."""

import difflib
import os
import re
import tomllib
from decimal import Decimal
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, InitSettingsSource, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

PREFIX = "THRESHOLD_"
IPF_KEY = "ipf.debulker.threshold.percentage"
IPF_VARIABLE = "IPF_DEBULKER_THRESHOLD_PERCENTAGE"

# Each has a twin, NAME_file, and no flag: a command line is visible to every user of the machine.
SECRETS = ("http_token", "ssl_key_password", "sasl_password", "oauth_token", "oauth_client_secret")

_PERCENTAGE_DECIMALS = 30
_DAY_SECONDS = 86_400
_CENTURY_SECONDS = 36_500 * _DAY_SECONDS
_BUILT_IN_WORDS = {
    "success_words": ("success", "succeeded"),
    "failure_words": ("failure", "failed"),
    "pending_words": ("pending",),
}
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?")


class SettingsError(ValueError):
    """A mistake in the settings. The text is one line that names the setting and holds no secret."""


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _split(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _addresses(value: object) -> str:
    addresses = _split(value)
    if not isinstance(addresses, list | tuple) or not addresses:
        raise ValueError("no address")
    for address in addresses:
        match = _ADDRESS.fullmatch(str(address))
        if not match or not 0 < int(match["port"] or 9092) < 65_536:
            raise ValueError("not an address")
    return ",".join(map(str, addresses))


def _http_url(value: str) -> str:
    url = urlsplit(value)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.username is not None:
        raise ValueError("not a URL")
    return value


def _header_value(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value()
    if not (text and text.isascii() and text.isprintable() and text == text.strip()):
        raise ValueError("not fit for a header")
    return secret


def _upper(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


Name = Annotated[str, Field(pattern=r"^\.*[A-Za-z0-9_-][A-Za-z0-9._-]*$", max_length=200)]
Url = Annotated[str, AfterValidator(_http_url)]
Word = Annotated[str, Field(min_length=1)]
Words = Annotated[tuple[Word, ...], NoDecode, BeforeValidator(_split)]
Pairs = Annotated[tuple[Annotated[str, Field(pattern=r"^[A-Za-z]+=[ -~]+$")], ...], NoDecode, BeforeValidator(_split)]

_NAME = "1 to 200 letters, digits, '.', '_' or '-'"
_FILE = "the path of a readable file"
_TEXT = "text that is not empty"
_URL = "an http:// or https:// URL with no user name or password"
_WORDS = "words separated by commas"


def _setting(default: object, description: str, allowed: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"allowed": allowed}, **limits)


def _secret(description: str) -> Any:
    return _setting(None, description, _TEXT, min_length=1)


def allowed_values(field: FieldInfo) -> str:
    """The range of a setting, in words."""
    extra = field.json_schema_extra
    return str(extra["allowed"]) if isinstance(extra, dict) else ""


class Settings(BaseSettings):
    """Every setting of the worker, the client and the commands. `load_settings` gives errors fit for users."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, extra="forbid", frozen=True, hide_input_in_errors=True
    )

    config: Path | None = _setting(None, "A TOML file of settings.", _FILE)

    brokers: Annotated[str, BeforeValidator(_addresses)] = _setting(
        "127.0.0.1:9092", "Kafka brokers to start from.", "host:port, several separated by commas"
    )
    app_id: Name = _setting("threshold-processor", "The consumer group, and the prefix of internal topics.", _NAME)
    input_topic: Name = _setting("child-results", "The topic of input messages.", _NAME)
    outcomes_topic: Name = _setting("threshold-outcomes", "The topic of outcomes.", _NAME)
    summaries_topic: Name = _setting("threshold-summaries", "The topic of summaries.", _NAME)
    rejects_topic: Name = _setting("threshold-rejects", "The topic of refused records.", _NAME)
    updates_topic: Name | None = _setting(None, "The topic of each parent's progress. Unset, none is written.", _NAME)
    partitions: int = _setting(8, "Partitions of the topics that a worker creates.", "1 to 10000", ge=1, le=10_000)

    percentage: Decimal = _setting(Decimal(100), "The threshold of a parent that names none.", "0 to 100", ge=0, le=100)
    timeout_seconds: float | None = _setting(
        None,
        "The deadline of a parent that names none, from its first record.",
        f"more than 0, up to {_CENTURY_SECONDS}",
        gt=0,
        le=_CENTURY_SECONDS,
    )
    retention_seconds: int = _setting(
        14 * _DAY_SECONDS,
        "How long a closed parent keeps its children.",
        f"a whole number, 1 to {_CENTURY_SECONDS}",
        ge=1,
        le=_CENTURY_SECONDS,
    )
    parent_retention_seconds: int = _setting(
        400 * _DAY_SECONDS,
        "How long a closed parent is remembered.",
        f"a whole number, retention_seconds to {_CENTURY_SECONDS}",
        ge=1,
        le=_CENTURY_SECONDS,
    )
    success_words: Words = _setting((), "More status words that mean success.", _WORDS)
    failure_words: Words = _setting((), "More status words that mean failure.", _WORDS)
    pending_words: Words = _setting((), "More status words that mean pending.", _WORDS)
    status_preset: Literal["iso20022-accepted", "iso20022-settled"] | None = _setting(
        None, "A ready set of status words.", "iso20022-accepted or iso20022-settled"
    )

    data_dir: Path = _setting(Path("threshold-data"), "Where the worker keeps its state.", "a directory's path")
    memory_mib: int = _setting(512, "The worker's whole memory budget.", "256 or more", ge=256)
    session_timeout_seconds: int = _setting(
        10, "How long a silent worker keeps its partitions.", "1 to 1800", ge=1, le=1800
    )
    standby_replicas: int = _setting(
        1, "How many other workers keep a copy of each partition, ready to take it over.", "0 to 10", ge=0, le=10
    )
    handover_seconds: int = _setting(
        45,
        "How long a worker that is told to stop works on, until others can take over.",
        "0 to 86400",
        ge=0,
        le=86_400,
    )
    skip_expired_input: bool = _setting(
        False, "Go on when Kafka has deleted input that was never read.", "true or false"
    )
    hold_deadlines: bool = _setting(
        False, "No deadline fires and no record is late, while lost records are sent again.", "true or false"
    )
    change_output_topics: bool = _setting(
        False, "Accept output topics other than those that the group has written to.", "true or false"
    )
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(_upper)] = _setting(
        "INFO", "The least level that is logged.", "DEBUG, INFO, WARNING or ERROR"
    )

    http_host: str = _setting("127.0.0.1", "The address that HTTP is served on.", "a host or address", min_length=1)
    http_port: int = _setting(6066, "The port that HTTP is served on.", "0 to 65535", ge=0, le=65_535)
    http_advertised_url: Url | None = _setting(None, "The URL by which other workers reach this one.", _URL)
    http_token: Annotated[SecretStr, AfterValidator(_header_value)] | None = _setting(
        None, "The token for the status page and look-ups.", "printable ASCII, with no line break or outer space"
    )
    http_token_file: FilePath | None = _setting(None, "A file that holds http_token.", _FILE)

    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"] | None, BeforeValidator(_upper)
    ] = _setting(
        None,
        "How to reach Kafka. Unset, any ssl_ or sasl_ setting turns TLS on.",
        "PLAINTEXT, SSL, SASL_SSL or SASL_PLAINTEXT",
    )
    ssl_ca_file: FilePath | None = _setting(None, "PEM authorities to trust instead of the system's.", _FILE)
    ssl_cert_file: FilePath | None = _setting(None, "The PEM certificate for mutual TLS.", _FILE)
    ssl_key_file: FilePath | None = _setting(None, "Its PEM key, unless the same file holds it.", _FILE)
    ssl_key_password: SecretStr | None = _secret("The password of an encrypted key.")
    ssl_key_password_file: FilePath | None = _setting(None, "A file that holds ssl_key_password.", _FILE)
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None, BeforeValidator(_upper)
    ] = _setting(None, "How to log in to Kafka.", "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
    sasl_username: str | None = _setting(None, "The user for PLAIN and SCRAM.", _TEXT, min_length=1)
    sasl_password: SecretStr | None = _secret("The password for PLAIN and SCRAM.")
    sasl_password_file: FilePath | None = _setting(None, "A file that holds sasl_password.", _FILE)
    oauth_token: SecretStr | None = _secret("A ready token for OAUTHBEARER.")
    oauth_token_file: FilePath | None = _setting(
        None, "A file that holds oauth_token, read for each connection.", _FILE
    )
    oauth_token_url: Url | None = _setting(None, "The endpoint that grants tokens for client credentials.", _URL)
    oauth_client_id: str | None = _setting(None, "The client's ID at that endpoint.", _TEXT, min_length=1)
    oauth_client_secret: SecretStr | None = _secret("The client's secret at that endpoint.")
    oauth_client_secret_file: FilePath | None = _setting(None, "A file that holds oauth_client_secret.", _FILE)
    oauth_scope: str | None = _setting(None, "The scope to ask that endpoint for.", _TEXT, min_length=1)
    oauth_extensions: Pairs = _setting((), "SASL extensions sent with the token.", "name=value, separated by commas")

    @property
    def routing_topic(self) -> str:
        return f"{self.app_id}-routing"

    @property
    def changelog_topic(self) -> str:
        return f"{self.app_id}-parents-changelog"

    @property
    def protocol(self) -> str:
        """The security protocol in force. Credentials go unencrypted only where SASL_PLAINTEXT is asked for."""
        if self.security_protocol:
            return self.security_protocol
        if self.sasl_mechanism:
            return "SASL_SSL"
        return "SSL" if self._given("ssl_") else "PLAINTEXT"

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        ipf_variable = {"percentage": value} if (value := os.environ.get(IPF_VARIABLE)) else {}
        path = (env_settings() | init_settings()).get("config")
        in_file = _read_config(Path(os.path.expanduser(path))) if path else {}
        return init_settings, env_settings, InitSettingsSource(settings_cls, in_file | ipf_variable)

    @model_validator(mode="before")
    @classmethod
    def _read_secret_files(cls, values: dict[str, Any]) -> dict[str, Any]:
        for name in SECRETS:
            if path := values.get(f"{name}_file"):
                if values.get(name):
                    raise SettingsError(f"{name} and {name}_file are both set; use one")
                values[name] = read_secret(f"{name}_file", Path(os.path.expanduser(str(path))))
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation is not bool:
            raise ValueError("not a switch")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _expand_home(cls, value: object, info: ValidationInfo) -> object:
        """No shell expands a path in the file or in --flag=value, and a worker would make a directory named "~"."""
        is_path = (info.field_name or "").endswith(("_dir", "_file"))
        return os.path.expanduser(value) if is_path and isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _check_percentage(self) -> Self:
        if -int(self.percentage.as_tuple().exponent) > _PERCENTAGE_DECIMALS:
            raise SettingsError(f"percentage is {self.percentage}; use at most {_PERCENTAGE_DECIMALS} decimals")
        return self

    @model_validator(mode="after")
    def _check_retention(self) -> Self:
        if self.parent_retention_seconds < self.retention_seconds:
            raise SettingsError(
                f"parent_retention_seconds is {self.parent_retention_seconds}; "
                f"use at least retention_seconds, {self.retention_seconds}"
            )
        return self

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        users: dict[str, str] = {}
        for role in ("input", "outcomes", "summaries", "rejects", "updates", "routing", "changelog"):
            topic = getattr(self, f"{role}_topic")
            if topic and users.setdefault(topic, role) != role:
                raise SettingsError(f"{users[topic]}_topic and {role}_topic are both {topic!r}; use different names")
        return self

    @model_validator(mode="after")
    def _check_words(self) -> Self:
        meanings = {word: name for name, words in _BUILT_IN_WORDS.items() for word in words}
        for name in _BUILT_IN_WORDS:
            for word in getattr(self, name):
                other = meanings.setdefault(word.lower(), name)
                if other != name:
                    meaning = other.removesuffix("_words")
                    raise SettingsError(f"{name} holds {word!r}, which already means {meaning}; give it one meaning")
        return self

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        # A security setting that would be ignored is a mistake: its author believes that it protects them.
        if "SSL" not in self.protocol:
            self._refuse(self._given("ssl_"), f"security_protocol is {self.protocol}")
        if self.ssl_cert_file is None:
            self._refuse(self._given("ssl_key"), "ssl_cert_file is not")
        if "SASL" in self.protocol:
            self._require(f"security_protocol {self.protocol}", "sasl_mechanism")
        else:
            self._refuse(self._given("sasl_mechanism"), f"security_protocol is {self.protocol}")
        login = self._given("sasl_username", "sasl_password")
        if self.sasl_mechanism is None:
            self._refuse(login + self._given("oauth_"), "sasl_mechanism is not")
        elif self.sasl_mechanism == "OAUTHBEARER":
            self._refuse(login, "sasl_mechanism is OAUTHBEARER")
            self._check_oauth()
        else:
            self._refuse(self._given("oauth_"), f"sasl_mechanism is {self.sasl_mechanism}")
            self._require(f"sasl_mechanism {self.sasl_mechanism}", "sasl_username", "sasl_password")
        return self

    def _check_oauth(self) -> None:
        if self.oauth_token_url is None:
            self._refuse(self._given("oauth_client", "oauth_scope"), "oauth_token_url is not")
            self._require("OAUTHBEARER without oauth_token_url", "oauth_token")
            return
        if self.oauth_token:
            raise SettingsError("oauth_token and oauth_token_url are both set; use one")
        self._require("oauth_token_url", "oauth_client_id", "oauth_client_secret")
        url = urlsplit(self.oauth_token_url)
        if url.scheme != "https" and not is_loopback(url.hostname or ""):
            raise SettingsError("oauth_token_url would carry the secret unencrypted; use https://")

    def _given(self, *prefixes: str) -> list[str]:
        return [name for name, value in self if name.startswith(prefixes) and value]

    def _require(self, wanted_by: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is None:
                raise SettingsError(f"{wanted_by} needs {name}" + (f" or {name}_file" if name in SECRETS else ""))

    @staticmethod
    def _refuse(given: list[str], but: str) -> None:
        if given:
            raise SettingsError(f"{given[0]} is set, but {but}; change one of them")


def load_settings(**values: Any) -> Settings:
    """Settings from these values, the variables and the file named by `config`. Raises SettingsError."""
    try:
        return Settings(**values)
    except ValidationError as error:
        raise SettingsError(_explain(error)) from None


def read_secret(name: str, path: Path) -> str:
    try:
        secret = path.read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8"
        raise SettingsError(f"{name} is {str(path)!r} ({cause}); use {_FILE}") from None
    if not secret:
        raise SettingsError(f"{name} is {str(path)!r}, which is empty; put the secret in it")
    return secret


def misspelt_variables() -> dict[str, str]:
    """Variables that nearly name a setting, each with that name. Others may be Kubernetes' service links."""
    names = [name.upper() for name in Settings.model_fields]
    misspelt = {}
    for variable in os.environ:
        name = variable.upper().removeprefix(PREFIX)
        if variable.upper().startswith(PREFIX) and name not in names:
            for near in difflib.get_close_matches(name, names, n=1, cutoff=0.8):
                misspelt[variable] = PREFIX + near
    return misspelt


def _read_config(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except OSError as error:
        raise SettingsError(f"config is {str(path)!r} ({error.strerror}); use {_FILE}") from None
    except ValueError as error:
        raise SettingsError(f"{str(path)!r} is not TOML: {error}") from None
    known = [name for name in Settings.model_fields if name != "config"]
    values: dict[str, Any] = {}
    for key, value in _dotted(document):
        name = "percentage" if key.lower() == IPF_KEY else key.lower()
        if name not in known:
            near = difflib.get_close_matches(name, [*known, IPF_KEY], n=1)
            fix = f"did you mean {near[0]}?" if near else "remove it"
            raise SettingsError(f"{str(path)!r} sets {key!r}, which is not a setting; {fix}")
        if values.setdefault(name, value) != value:
            raise SettingsError(f"{str(path)!r} gives {name} two values; keep one")
    return values


def _dotted(table: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    entries = []
    for key, value in table.items():
        entries += _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
    return entries


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    if not first["loc"]:
        return str(first["ctx"]["error"])
    name = str(first["loc"][0])
    if name not in Settings.model_fields:
        return f"{name} is not a setting"
    value = first["input"]
    # An address with "@" in it carries a password.
    hidden = name in SECRETS or "@" in str(value)
    shown = "not valid" if hidden else repr(str(value)) if isinstance(value, str | Path) else value
    return f"{name} is {shown}; use {allowed_values(Settings.model_fields[name])}"
