"""`make check-k8s`: applies k8s/ to a real kube-apiserver and etcd on loopback, under restricted pod security."""

import json
import secrets
import subprocess

import pytest

from processor.localkafka import Tether, free_port
from tests.deploy.manifests import ROOT, kustomize, output_of, overlay
from tests.support import require_program, wait_until

OPERATOR_KINDS = [
    ("keda.sh", "v1alpha1", "ScaledObject"),
    ("monitoring.coreos.com", "v1", "PodMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
]


@pytest.fixture(scope="module")
def kubectl():
    with Tether() as tether:
        here, token, port = tether.directory, secrets.token_hex(), free_port()
        etcd_url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        (here / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        (here / "kubeconfig").touch()
        output_of("openssl", "genrsa", "-out", here / "accounts.key", "2048")
        etcd = [
            require_program("etcd"),
            f"--data-dir={here}/etcd",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        ]
        apiserver = [
            require_program("kube-apiserver"),
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={here}",
            f"--token-auth-file={here}/tokens.csv",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={here}/accounts.key",
            f"--service-account-signing-key-file={here}/accounts.key",
        ]
        tether.spawn(etcd, here / "etcd.log")
        server = tether.spawn(apiserver, here / "apiserver.log")
        client = [
            require_program("kubectl"),
            f"--kubeconfig={here}/kubeconfig",
            f"--cache-dir={here}/cache",
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={here}/apiserver.crt",
            f"--token={token}",
            "--namespace=threshold",
            "--warnings-as-errors",
        ]

        def run(*arguments, resource=None):
            return subprocess.run([*client, *arguments], input=json.dumps(resource), capture_output=True, text=True)

        wait_until(lambda: server.poll() or run("get", "--raw=/readyz").returncode == 0, "the server", interval=0.5)
        assert server.poll() is None, (here / "apiserver.log").read_text()
        run("create", "namespace", "threshold").check_returncode()
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        run("label", "namespace", "threshold", *levels).check_returncode()
        run("create", "serviceaccount", "default").check_returncode()
        for kind in OPERATOR_KINDS:
            run("create", "--filename=-", resource=open_definition(*kind)).check_returncode()
        run("wait", "--for=condition=Established", "crd", "--all").check_returncode()
        yield run


def open_definition(group, version, kind):
    """Declares an operator's kind without its schema, so the fields of such resources are not checked."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture
def pod():
    """The pod that the StatefulSet's controller would make: pod security is enforced on pods alone."""
    template = kustomize(ROOT / "k8s/base")["StatefulSet", "threshold"]["spec"]["template"]
    template["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data-threshold-0"}})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "threshold-0"}, "spec": template["spec"]}


@pytest.mark.parametrize("components", [(), ("keda",), ("prometheus",), ("keda", "prometheus")], ids="+".join)
def test_every_resource_applies_without_a_warning(kubectl, tmp_path, components):
    directory = overlay(tmp_path, *components)
    run = kubectl("apply", "--server-side", "--validate=strict", "--kustomize", directory)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("serverside-applied") == len(kustomize(directory))


def test_the_pod_is_admitted(kubectl, pod):
    run = kubectl("create", "--dry-run=server", "--filename=-", resource=pod)
    assert run.returncode == 0, run.stderr


def test_the_same_pod_with_its_capabilities_is_refused(kubectl, pod):
    del pod["spec"]["containers"][0]["securityContext"]["capabilities"]
    run = kubectl("create", "--dry-run=server", "--filename=-", resource=pod)
    assert 'is forbidden: violates PodSecurity "restricted' in run.stderr
