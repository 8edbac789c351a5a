"""The manifests, as a real API server takes them."""

import json
import os
import subprocess

import pytest
import yaml

from harness import ROOT, Lab, wait_until
from agents import free_port

BIN = ROOT / "build/deps/kubernetes/bin"
TEXT, TEXTS = {"type": "string"}, {"type": "object", "additionalProperties": {"type": "string"}}


def record(**fields):
    return {"type": "object", "properties": fields}


def listed(item):
    return {"type": "array", "items": item}


# The fields of the Prometheus operator's resources that the manifests use. OPERATOR_CRDS=DIRECTORY takes its own.
SPECS = {"PodMonitor": record(selector=record(matchLabels=TEXTS), podMetricsEndpoints=listed(record(
             port=TEXT, honorLabels={"type": "boolean"}, relabelings=listed(record(action=TEXT, sourceLabels=listed(TEXT), targetLabel=TEXT))))),
         "PrometheusRule": record(groups=listed(record(name=TEXT, rules=listed(record(
             alert=TEXT, expr=TEXT, labels=TEXTS, annotations=TEXTS, **{"for": TEXT})))))}


def definition(kind):
    plural = f"{kind.lower()}s"
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": f"{plural}.monitoring.coreos.com"},
            "spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                     "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": record(spec=SPECS[kind])}}]}}


@pytest.fixture
def kubectl(tmp_path):
    lab, (store, peers, port) = Lab(tmp_path), (free_port() for _ in range(3))
    (tmp_path / "tokens").write_text("for-tests,tester,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", tmp_path / "key"], check=True)
    (tmp_path / "admission").write_text(yaml.dump({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": [
        {"name": "PodSecurity", "configuration": {"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
                                                  "defaults": {"enforce": "restricted", "warn": "restricted"}}}]}))
    lab.start(BIN / "etcd", "--data-dir=etcd", f"--listen-client-urls=http://127.0.0.1:{store}", f"--advertise-client-urls=http://127.0.0.1:{store}",
              f"--listen-peer-urls=http://127.0.0.1:{peers}")
    lab.start(BIN / "kube-apiserver", f"--etcd-servers=http://127.0.0.1:{store}", "--bind-address=127.0.0.1", f"--secure-port={port}", "--cert-dir=certs",
              "--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none", "--token-auth-file=tokens", "--allow-privileged",
              "--service-account-key-file=key", "--service-account-signing-key-file=key", "--service-account-issuer=tests",
              "--disable-admission-plugins=ServiceAccount", "--admission-control-config-file=admission")

    def kubectl(*arguments, **options):
        return subprocess.run([BIN / "kubectl", f"--server=https://127.0.0.1:{port}", "--insecure-skip-tls-verify", "--token=for-tests", *arguments],
                              capture_output=True, text=True, env={"HOME": str(tmp_path)}, **options)
    try:
        wait_until(lambda: kubectl("get", "--raw", "/readyz").stdout == "ok", "the API server")
        yield kubectl
    finally:
        lab.close()


def test_the_base_passes_strict_validation_and_its_pod_is_admitted(kubectl):
    kubectl("create", "-f", os.environ.get("OPERATOR_CRDS", "-"), input=yaml.dump_all(map(definition, SPECS)), check=True)
    kubectl("wait", "--for=condition=Established", "crd", "--all", check=True)
    result = kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", ROOT / "deploy")
    assert (result.returncode, result.stderr, result.stdout.count(" created")) == (0, "", 6)

    template = json.loads(kubectl("-n", "heapwarden", "get", "daemonset", "heapwarden", "-o", "json").stdout)["spec"]["template"]
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "agent"}, "spec": template["spec"]})
    assert kubectl("-n", "heapwarden", "create", "-f", "-", input=pod).returncode == 0
    assert "violates PodSecurity" in kubectl("-n", "default", "create", "-f", "-", input=pod).stderr
    config = template["spec"]["volumes"][0]["configMap"]["name"]
    assert "listen" in kubectl("-n", "heapwarden", "get", "configmap", config, "-o", "yaml").stdout
