"""Reads the deployment files through their own tools, down to what a container would be started with."""

import json
import re
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from tests.support import clean_environment, require_program

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Container:
    entrypoint: list
    arguments: list
    env: dict
    user: str
    volumes: list
    probes: list
    files: dict = field(default_factory=dict)


def output_of(*command, **options):
    run = subprocess.run([require_program(command[0]), *command[1:]], capture_output=True, text=True, **options)
    if run.returncode:
        raise RuntimeError(f"{command} ended with code {run.returncode}:\n{run.stdout}{run.stderr}")
    return run.stdout


def compose(**variables):
    env = clean_environment() | variables
    return json.loads(output_of("docker-compose", "config", "--format=json", cwd=ROOT, env=env))


def kustomize(directory):
    """The rendered resources, by kind and name."""
    resources = yaml.safe_load_all(output_of("kubectl", "kustomize", directory))
    return {(resource["kind"], resource["metadata"]["name"]): resource for resource in resources}


def overlay(directory, *components):
    """Writes a user's overlay of the base and these components."""
    (directory / "k8s").symlink_to(ROOT / "k8s")
    content = {"resources": ["k8s/base"], "components": [f"k8s/components/{name}" for name in components]}
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(content))
    return directory


def image():
    last_stage = (ROOT / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2]

    def given(instruction):
        return re.findall(rf"^{instruction} (.*)", last_stage, re.MULTILINE)

    return Container(
        entrypoint=json.loads(*given("ENTRYPOINT")),
        arguments=json.loads(*given("CMD")),
        env=dict(line.replace("$PATH", "/usr/bin:/bin").split("=", 1) for line in given("ENV")),
        user=given("USER")[0],
        volumes=given("VOLUME"),
        probes=[json.loads(*given("HEALTHCHECK .* CMD"))],
    )


def compose_worker(token, address):
    base, service = image(), compose(THRESHOLD_HTTP_TOKEN=token)["services"]["worker"]
    return replace(
        base,
        entrypoint=service.get("entrypoint") or base.entrypoint,
        arguments=service.get("command") or base.arguments,
        env=base.env | service["environment"],
        user=service.get("user", base.user),
    )


def kubernetes_worker(token, address):
    base, resources = image(), kustomize(ROOT / "k8s/base")
    pod = resources["StatefulSet", "threshold"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [source] = container["envFrom"]
    env = dict(resources["ConfigMap", source["configMapRef"]["name"]]["data"])
    for variable in container["env"]:
        if "value" in variable:
            env[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], variable["value"])
        else:
            env[variable["name"]] = {"status.podIP": address}[variable["valueFrom"]["fieldRef"]["fieldPath"]]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    gets = [container[probe]["httpGet"] for probe in ("startupProbe", "livenessProbe", "readinessProbe")]
    return Container(
        entrypoint=container.get("command", base.entrypoint),
        arguments=container["args"],
        env=base.env | env,
        user="{runAsUser}:{runAsGroup}".format(**pod["securityContext"]),
        volumes=[mounts["data"]],
        probes=[["curl", "--silent", "--fail", f"http://{address}:{ports[get['port']]}{get['path']}"] for get in gets],
        files={f"{mounts['secrets']}/http-token": token},
    )
