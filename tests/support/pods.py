"""The chart's pods as local processes, with the commands, variables, files and probes that it renders.

Three things are translated. A volume is a folder, and paths into it are rewritten. Each pod has a loopback address of
its own, which replaces 0.0.0.0 and the names of its Services. The image's `rop` has a stand-in for the model, unless
ROP_TEST_REAL_MODEL is set. A bundled server is process 1 of a PID namespace, as in a container.
"""

import base64
import os
import pwd
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from harness.data import REPOSITORY
from harness.tools import require, wait_for

ROP = [sys.executable, "-m", "rop_worker" if os.environ.get("ROP_TEST_REAL_MODEL") else "harness.fake_grader"]


class Pods:
    """`provided` is what the site makes itself: the files of Secrets, ConfigMaps and claims, by their name."""

    def __init__(self, objects, provided=None):
        self.files = dict(provided or {})
        for (kind, name), each in objects.items():
            if kind == "Secret":
                self.files[name] = {key: base64.b64decode(value) for key, value in each["data"].items()}
            elif kind == "ConfigMap":
                self.files[name] = {key: value.encode() for key, value in each["data"].items()}
        self.folder = Path(tempfile.mkdtemp(prefix="rop-pods-"))  # pytest's folders are closed to other users.
        self.folder.chmod(0o711)
        network = f"127.{random.randint(1, 254)}.{random.randint(0, 255)}"
        workloads = [(name, each) for (kind, name), each in objects.items() if kind in ("Deployment", "StatefulSet")]
        self.pods = {
            name: Pod(self, name, each["spec"]["template"], f"{network}.{number}")
            for number, (name, each) in enumerate(workloads, 1)
        }
        self.jobs = {
            name: Pod(self, name, each["spec"].get("jobTemplate", each)["spec"]["template"], f"{network}.254")
            for (kind, name), each in objects.items()
            if kind in ("Job", "CronJob")
        }
        self.services = {name: each["spec"] for (kind, name), each in objects.items() if kind == "Service"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in (self.pods | self.jobs).values():
            pod.kill()
            print(pod.name, pod.log.read_text(), sep=":\n")  # pytest shows it when the test has failed.
        shutil.rmtree(self.folder)

    def start(self):
        """Like a cluster, in no helpful order: the migrations begin before the database does."""
        waiting = [pod for pod in self.pods.values() if "initContainers" in pod.spec]
        for pod in waiting:
            pod.launch(*pod.spec["initContainers"])
        for pod in self.pods.values():
            if pod not in waiting:
                pod.launch(pod.container)
        for pod in waiting:
            assert pod.process.wait(120) == 0
            pod.launch(pod.container)
        for pod in self.pods.values():
            pod.wait_for_probes()

    def endpoints(self, service):
        """The addresses and ports that a Service leads to."""
        spec = self.services[service]
        chosen = [pod for pod in self.pods.values() if spec["selector"].items() <= pod.labels.items()]
        return [(pod.address, pod.port(spec["ports"][0]["targetPort"])) for pod in chosen]


class Pod:
    def __init__(self, release, name, template, address):
        self._release, self.name, self.address = release, name, address
        self.spec, self.labels = template["spec"], template["metadata"]["labels"]
        [self.container] = self.spec["containers"]
        self.process = None
        self.log = release.folder / f"{name}.log"
        self.log.touch()
        self._is_rop = self.container["name"] == "rop"
        self._user = "nobody" if os.geteuid() == 0 and not self._is_rop else None  # PostgreSQL refuses root.

    def port(self, name):
        return next(port["containerPort"] for port in self.container["ports"] if port["name"] == name)

    def launch(self, container):
        self._mount(container)
        self._env = {"PATH": os.defpath, "HOME": str(Path.home())} | self._variables(container)
        if self._is_rop:
            self._env |= {name: os.environ[name] for name in ("XDG_CACHE_HOME",) if name in os.environ}
            command = [*ROP, *container["args"]] if "args" in container else self._script(*container["command"])
        else:
            self._env["PATH"] = f"{Path(require('initdb')).resolve().parent}:{os.defpath}"
            program, *arguments = container["command"]
            command = [require(program), *(_expand(self._translate(word), self._env) for word in arguments)]
            command = [*self._own_pids(), *command]
        self._cwd = REPOSITORY if self._is_rop else self._release.folder
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self._cwd, env=self._env, stdout=log, stderr=log, start_new_session=True
            )

    def run(self):
        """Run a Job's pod to its end, and return the exit status."""
        self.launch(self.container)
        return self.process.wait(120)

    def exec(self, *arguments, stdin=""):
        """Like kubectl exec ... -- rop ARGUMENTS."""
        command = [*ROP, *arguments]
        result = subprocess.run(command, cwd=self._cwd, env=self._env, input=stdin, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def wait_for_probes(self):
        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            if probe := self.container.get(name):
                wait_for(lambda probe=probe: self._passes(probe), 180, f"the {name} of {self.name}")

    def terminate(self):
        self.process.terminate()
        return self.process.wait(self.spec.get("terminationGracePeriodSeconds", 30))

    def kill(self):
        """SIGKILL for all of it, as when its node fails or it runs out of memory."""
        if self.process:
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                first = psutil.Process(self.process.pid).children()
                os.killpg(self.process.pid, signal.SIGKILL)
                psutil.wait_procs(first, timeout=1)  # A namespace's first process ends after all its others.
            self.process.wait()

    def _script(self, shell, option, script):
        """The image has `rop` on its path."""
        programs = self._release.folder / "bin"
        programs.mkdir(exist_ok=True)
        (programs / "rop").write_text(f'#!/bin/sh\nexec {shlex.join(ROP)} "$@"\n')
        (programs / "rop").chmod(0o755)
        self._env["PATH"] = f"{programs}:{os.defpath}"
        return [shell, option, _expand(self._translate(script), self._env)]

    def _own_pids(self):
        unshare = [require("unshare"), "--pid", "--fork"]
        if self._user:
            account = pwd.getpwnam(self._user)
            return [*unshare, f"--setuid={account.pw_uid}", f"--setgid={account.pw_gid}"]
        return [*unshare, "--map-current-user"]

    def _passes(self, probe):
        time.sleep(0.1)
        assert self.process.poll() is None, f"{self.name} has exited"
        if "exec" in probe:
            command = probe["exec"]["command"]
            return subprocess.run(command, env=self._env, capture_output=True).returncode == 0
        if "tcpSocket" in probe:
            with socket.socket() as client:
                return client.connect_ex((self.address, self.port(probe["tcpSocket"]["port"]))) == 0
        url = f"http://{self.address}:{self.port(probe['httpGet']['port'])}{probe['httpGet']['path']}"
        try:
            return httpx.get(url, trust_env=False, verify=False, timeout=probe["timeoutSeconds"]).is_success
        except httpx.TransportError:
            return False

    def _mount(self, container):
        volumes = {volume["name"]: volume for volume in self.spec.get("volumes", ())}
        self._folders, contents = {}, {}
        for mount in container.get("volumeMounts", ()):
            volume = volumes[mount["name"]]
            claim = volume.get("persistentVolumeClaim", {}).get("claimName")
            source = claim or volume.get("secret", {}).get("secretName") or volume.get("configMap", {}).get("name")
            folder = self._release.folder / (claim or f"{self.name}.{mount['name']}")
            folder.mkdir(exist_ok=True)
            if self._user:
                shutil.chown(folder, self._user)
            self._folders[mount["mountPath"]] = str(folder)
            if mount.get("readOnly"):
                contents |= {folder / name: content for name, content in self._release.files[source].items()}
        for path, content in contents.items():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(self._translate(content.decode()).encode() if path.name == "rop.toml" else content)

    def _variables(self, container):
        variables = {}
        for source in container.get("envFrom", ()):
            variables |= {
                key: value.decode() for key, value in self._release.files[source["secretRef"]["name"]].items()
            }
        for variable in container.get("env", ()):
            if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
                variables[variable["name"]] = self._release.files[secret["name"]][secret["key"]].decode()
            else:
                value = self.address if variable["value"] == "127.0.0.1" else self._translate(variable["value"])
                variables[variable["name"]] = _expand(value, variables)
        return variables

    def _translate(self, text):
        names = {"0.0.0.0": self.address, **self._folders}
        for service, spec in self._release.services.items():
            for address, port in self._release.endpoints(service):
                names[f"@{service}:{spec['ports'][0]['port']}"] = f"@{address}:{port}"
        return re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], text)


def _expand(text, variables):
    """Kubernetes' $(NAME), which leaves an unknown name alone."""
    return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)
