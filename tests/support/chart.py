"""The Helm chart, and a real kube-apiserver to install it in."""

import json
import secrets
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager

import httpx
import yaml

from harness.data import REPOSITORY
from harness.servers.certificates import Authority
from harness.tools import free_port, require, run, wait_for

CHART = REPOSITORY / "helm" / "rop-worker"
EXAMPLES = ("default", "single", "large")


def options(example, changes=None):
    """helm's options for one of the chart's examples, with `changes` by dotted name."""
    changed = [f"--set-json={name}={json.dumps(value)}" for name, value in (changes or {}).items()]
    return ["--values", CHART / "ci" / f"{example}-values.yaml", *changed]


def render(example, changes=None):
    """The objects of a release named rop, by (kind, name)."""
    documents = yaml.safe_load_all(run("helm", "template", "rop", CHART, *options(example, changes)).stdout)
    return {(each["kind"], each["metadata"]["name"]): each for each in documents if each}


class Cluster:
    """Validates, admits and stores objects. It has no nodes or controllers, so it runs nothing."""

    def __init__(self, client, kubeconfig):
        self.client, self._kubeconfig = client, kubeconfig

    def helm(self, *arguments, check=True):
        return run("helm", "--kubeconfig", self._kubeconfig, *arguments, check=check)

    def get(self, path):
        return self.client.get(path).raise_for_status().json()

    def create(self, path, body):
        response = self.client.post(path, json=body, params={"fieldValidation": "Strict"})
        assert response.is_success, response.text
        assert "warning" not in response.headers, response.headers["warning"]

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return name

    def define(self, group, version, kind):
        """A stand-in for an operator's resource, which accepts any fields."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        wait_for(lambda: self.client.get(f"/apis/{group}/{version}/{plural}").is_success, what=kind)


@contextmanager
def cluster(folder):
    identity, token = Authority(folder).issue("apiserver"), secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    ports = set()
    while len(ports) < 3:
        ports.add(free_port())
    port, etcd_port, peer_port = ports
    url, etcd_url = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{etcd_port}"
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": etcd_url,
        "advertise-client-urls": etcd_url,
        "listen-peer-urls": f"http://127.0.0.1:{peer_port}",
    }
    apiserver = {
        "etcd-servers": etcd_url,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": identity.certificate,
        "tls-private-key-file": identity.key,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": url,
        "service-account-key-file": identity.certificate,
        "service-account-signing-key-file": identity.key,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(identity.ca)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("ab"))
        processes = []
        for name, flags in (("etcd", etcd), ("kube-apiserver", apiserver)):
            command = [require(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)))
            stack.callback(processes[-1].kill)
        trust, headers = ssl.create_default_context(cafile=identity.ca), {"Authorization": f"Bearer {token}"}
        client = httpx.Client(base_url=url, verify=trust, headers=headers, trust_env=False, timeout=30)
        stack.enter_context(client)

        def is_ready():
            time.sleep(0.2)
            assert all(process.poll() is None for process in processes), (folder / "log").read_text()[-3000:]
            try:
                return client.get("/readyz").is_success
            except httpx.TransportError:
                return False

        wait_for(is_ready, 120, "kube-apiserver to be ready")
        yield Cluster(client, folder / "kubeconfig")
