"""One broker with a listener for each kind of security, and an authorizer that allows nothing by default."""

import base64
import json
import subprocess
import time

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from processor.localkafka import Listener, LocalKafka
from tests.support.cluster import KafkaClient
from tests.support.programs import require_program
from tests.support.waiting import wait_until

USERS = ("worker", "sender", "reader")
PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-of-the-key"
BRIEF_SECONDS = 2  # How long a login lasts on the listener BRIEF.

_ACL_FIELDS = ("restype", "name", "resource_pattern_type", "principal", "host", "operation", "permission_type")
_MODULES = "org.apache.kafka.common.security"


class SecuredKafka(LocalKafka):
    """A client with no name, as on the PLAINTEXT and TLS listeners, has every right. Named users start with none."""

    def __init__(self, directory, version):
        self.files = directory
        self._make_certificates()
        passwords = " ".join(f'user_{user}="{PASSWORD}"' for user in USERS)
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": directory / "broker.both",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": directory / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            **{
                f"listener.name.brief.{mechanism}.connections.max.reauth.ms": 1000 * BRIEF_SECONDS
                for mechanism in ("scram-sha-512", "oauthbearer")
            },
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": f"{_MODULES}.{module} required {options};"
                for listener in ("login", "brief")
                for mechanism, module, options in [
                    ("plain", "plain.PlainLoginModule", passwords),
                    ("scram-sha-256", "scram.ScramLoginModule", ""),
                    ("scram-sha-512", "scram.ScramLoginModule", ""),
                    ("oauthbearer", "oauthbearer.OAuthBearerLoginModule", 'unsecuredLoginStringClaim_sub="broker"'),
                ]
            },
        }
        listeners = {
            "TLS": Listener("SSL", "localhost"),
            "MUTUAL": Listener("SSL", "localhost"),
            "LOGIN": Listener("SASL_SSL", "localhost"),
            "BRIEF": Listener("SASL_SSL", "localhost"),
        }
        scram = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]" for bits in (256, 512) for user in USERS
        ]
        super().__init__(version=version, properties=properties, listeners=listeners, format_arguments=scram)

    def allow(self, grants):
        """Each grant is a user, a resource type, a name (ending in * for a prefix) and an operation."""
        admin = KafkaClient(self.bootstrap).admin
        bindings = [
            AclBinding(
                ResourceType.TRANSACTIONAL_ID if kind == "TransactionalId" else ResourceType[kind.upper()],
                name.removesuffix("*"),
                ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL,
                f"User:{user}",
                "*",
                AclOperation[operation.replace("Configs", "_configs").upper()],
                AclPermissionType.ALLOW,
            )
            for user, kind, name, operation in grants
        ]
        for creation in admin.create_acls(bindings).values():
            creation.result()
        last = AclBindingFilter(*(getattr(bindings[-1], field) for field in _ACL_FIELDS))
        wait_until(lambda: admin.describe_acls(last).result(), "the broker to learn the ACLs")

    def _make_certificates(self):
        def certificate(name, *options, encryption=("-nodes",)):
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key", *encryption]
            command = [require_program("openssl"), "req", "-x509", "-subj", f"/CN={name}", "-out", f"{name}.pem"]
            subprocess.run([*command, *key, *options], cwd=self.files, check=True, capture_output=True)

        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        for authority in ("ca", "other-ca"):
            certificate(authority)  # With no keyUsage, as most guides make one.
        # Not for 127.0.0.1, so that the same broker under that address is a wrong host name.
        certificate("broker", *signed, "-addext", "subjectAltName=DNS:localhost")
        for user in USERS:
            certificate(user, *signed, encryption=("-passout", f"pass:{KEY_PASSWORD}"))
        both = [(self.files / f"broker.{part}").read_text() for part in ("key", "pem")]
        (self.files / "broker.both").write_text("".join(both))


def token_for(user, lifetime_seconds=3600):
    """An unsigned JWT, which the broker's default OAUTHBEARER validator takes."""
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": user, "iat": now - 7200, "exp": now + lifetime_seconds}]
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts) + "."
