import tomllib

import yaml

from tests.deploy.manifests import ROOT, compose, kustomize, overlay


def test_compose_publishes_on_loopback_only_and_workers_can_scale():
    services = compose()["services"]
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}
    assert "container_name" not in services["worker"]
    assert not any(port.get("published") for port in services["worker"]["ports"])


def test_compose_advertises_to_the_host_the_port_that_it_publishes():
    kafka = compose()["services"]["kafka"]
    [port] = kafka["ports"]
    assert f"HOST://:{port['target']}" in kafka["environment"]["KAFKA_LISTENERS"].split(",")
    assert f"HOST://127.0.0.1:{port['published']}" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")


def test_both_files_name_the_image_of_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    [container] = kustomize(ROOT / "k8s/base")["StatefulSet", "threshold"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == compose()["services"]["worker"]["image"] == f"threshold-processor:{version}"


def test_keda_owns_the_replica_count_and_reads_variables_that_exist(tmp_path):
    resources = kustomize(overlay(tmp_path, "keda"))
    assert "replicas" not in resources["StatefulSet", "threshold"]["spec"]
    [variables] = [resource["data"] for (kind, _), resource in resources.items() if kind == "ConfigMap"]
    [trigger] = resources["ScaledObject", "threshold"]["spec"]["triggers"]
    assert {name for key, name in trigger["metadata"].items() if key.endswith("FromEnv")} <= variables.keys()


def test_the_operator_gets_the_rules_of_the_plain_file(tmp_path):
    rules = kustomize(overlay(tmp_path, "prometheus"))["PrometheusRule", "threshold"]["spec"]
    plain = yaml.safe_load((ROOT / "k8s/components/prometheus/alerts.yaml").read_text())
    assert rules == plain, "run: make k8s/components/prometheus/rules.yaml"
