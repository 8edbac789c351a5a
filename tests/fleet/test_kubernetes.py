"""The manifests, as a real API server takes them and a real kubelet runs them."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from harness import ROOT, Lab, passes_through, wait_until
from agents import free_port
from guest import HOST_ADDRESS, Guest
from images import agents_image, make_jobs
from test_guest import Agent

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
    kubectl.lab, kubectl.port = lab, port
    try:
        wait_until(lambda: kubectl("get", "--raw", "/readyz").stdout == "ok", "the API server")
        yield kubectl
    finally:
        lab.close()


def define_operators_resources(kubectl):
    kubectl("create", "-f", os.environ.get("OPERATOR_CRDS", "-"), input=yaml.dump_all(map(definition, SPECS)), check=True)
    kubectl("wait", "--for=condition=Established", "crd", "--all", check=True)


def test_the_base_passes_strict_validation_and_its_pod_is_admitted(kubectl):
    define_operators_resources(kubectl)
    result = kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", ROOT / "deploy")
    assert (result.returncode, result.stderr, result.stdout.count(" created")) == (0, "", 6)

    template = json.loads(kubectl("-n", "heapwarden", "get", "daemonset", "heapwarden", "-o", "json").stdout)["spec"]["template"]
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "agent"}, "spec": template["spec"]})
    assert kubectl("-n", "heapwarden", "create", "-f", "-", input=pod).returncode == 0
    assert "violates PodSecurity" in kubectl("-n", "default", "create", "-f", "-", input=pod).stderr
    config = template["spec"]["volumes"][0]["configMap"]["name"]
    assert "listen" in kubectl("-n", "heapwarden", "get", "configmap", config, "-o", "yaml").stdout


CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/jobs:local"
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/work/cni"}
containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {BinaryName = "crun", SystemdCgroup = true}}
"""
POD_NETWORK = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.7.0/24"}}]}
KUBELET = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd", "resolvConf": "",
           "makeIPTablesUtilChains": False, "enableServer": False, "runtimeRequestTimeout": "10m"}


def write_kubeconfig(path, address, port):
    path.write_text(yaml.dump({
        "apiVersion": "v1", "kind": "Config", "current-context": "tests", "users": [{"name": "tester", "user": {"token": "for-tests"}}],
        "clusters": [{"name": "tests", "cluster": {"server": f"https://{address}:{port}", "insecure-skip-tls-verify": True}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tester"}}]}))
    return path


@pytest.fixture
def node(tmp_path, tmp_path_factory, kubectl):
    """A guest with containerd and a kubelet. The control plane stays on the host, where it is not emulated."""
    config = write_kubeconfig(tmp_path / "host.kubeconfig", "127.0.0.1", kubectl.port)
    common = [f"--kubeconfig={config}", "--secure-port=0", "--leader-elect=false"]
    kubectl.lab.start(BIN / "kube-controller-manager", *common, "--controllers=daemonset-controller")
    kubectl.lab.start(BIN / "kube-scheduler", *common)
    settings = {"containerd.toml": CONTAINERD, "pods.conflist": json.dumps(POD_NETWORK), "kubelet.yaml": yaml.dump(KUBELET)}
    for name, text in settings.items():
        (tmp_path / name).write_text(text)
    runtime = [ROOT / "build/deps/containerd/usr/bin" / name for name in ("containerd", "containerd-shim-runc-v2", "ctr")]
    files = [*make_jobs(tmp_path), agents_image(tmp_path_factory), *runtime, BIN / "kubelet", *(tmp_path / name for name in settings),
             write_kubeconfig(tmp_path / "kubeconfig", HOST_ADDRESS, kubectl.port)]
    guest = Guest(tmp_path, files, kubectl.port)
    try:
        guest.run("/work/busybox ip address add 10.0.2.15/24 dev eth0 && /work/busybox ip link set eth0 up")
        guest.run("mkdir /work/cni && mv /work/pods.conflist /work/cni")
        guest.run("systemd-run -u containerd -p Type=notify -p Delegate=yes -p TimeoutStartSec=10m -E PATH=/work:/usr/sbin:/usr/bin "
                  "/work/containerd --config /work/containerd.toml")
        # The image of the jobs also holds each pod's namespaces, as `pause` would.
        guest.run("""podman import -q --change 'CMD ["/work/busybox", "sleep", "1d"]' /work/jobs.tar jobs:local && """
                  "podman save -q -o /work/jobs-image.tar jobs:local")
        guest.run("/work/ctr -n k8s.io images import /work/jobs-image.tar && /work/ctr -n k8s.io images import /work/image.tar")
        # The kubelet's name for an image without a registry.
        guest.run("/work/ctr -n k8s.io images tag localhost/heapwarden:local docker.io/library/heapwarden:local")
        guest.run("systemd-run -u kubelet /work/kubelet --config /work/kubelet.yaml --kubeconfig /work/kubeconfig --node-ip 10.0.2.15")
        yield guest
    finally:
        guest.close()


def start_job(kubectl, name, *command, limit="1Gi"):
    container = {"name": "main", "image": "localhost/jobs:local", "command": command, "env": [{"name": "RANK", "value": "5"}],
                 "resources": {"limits": {"memory": limit}, "requests": {"memory": "16Mi"}}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
           "spec": {"nodeName": "node-7", "restartPolicy": "Never", "containers": [container]}}
    kubectl("-n", "training", "create", "-f", "-", input=json.dumps(pod), check=True)
    return {"host": "node-7", "namespace": "training", "pod_name": name, "rank": "5"}


def test_the_daemonset_under_a_kubelet_names_each_death(kubectl, node, tmp_path):
    define_operators_resources(kubectl)
    # It is set up as node.conf says for a client that is not on the pod's loopback.
    deploy = shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    (deploy / "node.conf").write_text((deploy / "node.conf").read_text().replace("# token-file", "token-file"))
    # An emulated node on a busy host can stand still for longer than the probes wait.
    (deploy / "daemonset.yaml").write_text(re.sub(r"timeoutSeconds: \d+", "timeoutSeconds: 200", (deploy / "daemonset.yaml").read_text()))
    kubectl("apply", "-k", deploy, check=True)
    token = "0123456789abcdef" * 4
    kubectl("-n", "heapwarden", "create", "secret", "generic", "heapwarden", f"--from-literal=token={token}", check=True)
    kubectl("create", "namespace", "training", check=True)
    kubectl("label", "namespace", "training", "pod-security.kubernetes.io/enforce=baseline", check=True)

    def ready_pods():
        pods = json.loads(kubectl("-n", "heapwarden", "get", "pods", "-o", "json").stdout)["items"]
        return [pod["status"] for pod in pods if any(container["ready"] for container in pod["status"].get("containerStatuses", []))]

    status, = node.wait_until(ready_pods, "the DaemonSet's pod to be ready")
    agent = Agent(node, f"http://{status['podIP']}:9464", f"-H 'Authorization: Bearer {token}'")
    crash = agent.await_finding("allocator-abort", **start_job(kubectl, "crash", "/work/heap_bugs", "twice"))
    assert passes_through(crash["stack"], "abort", "drop", "twice")
    hang = agent.await_finding("deadlock", **start_job(kubectl, "hang", "/work/two_mutexes"))
    assert passes_through(hang["blocked"][0]["stack"], "take_both") and hang["container_name"] == "main"
    kill = agent.await_finding("out-of-memory", **start_job(kubectl, "kill", "/work/growing", "allocate_for_ever", limit="96Mi"))
    assert kill["limit"] == 96 << 20 and kill["origin"]["function"] == "allocate_for_ever"
    assert "deadlock" in node.run("cat /var/log/pods/heapwarden_*/heapwarden/*.log") and node.run("ls /var/lib/heapwarden")
    assert {finding["kind"] for finding in agent.findings()} == {"allocator-abort", "deadlock", "out-of-memory"}
