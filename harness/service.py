"""`rop serve`, `rop listener` or `rop worker` as its user runs it: a process, two ports and a data folder."""

import json
import os
import subprocess
import sys
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from harness.data import REPOSITORY
from harness.tools import free_port, run, wait_for


def rop(*arguments, env=None):
    """Run a `rop` command to its end."""
    command = [sys.executable, "-m", "rop_worker", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=600)


class Service:
    """Keeps its ports and data across `stop` and `start`. `settings` are passed as ROP_* variables."""

    def __init__(self, folder, *options, command="serve", fake_grader=False, quiet_seconds=0.2, **settings):
        self.command = command
        self.checkout = REPOSITORY
        self.data_dir = folder / "data"
        self.port = free_port()
        self.http_port = next(port for port in iter(free_port, None) if port != self.port)
        self.options = list(options)
        if command != "worker":
            self.options[:0] = ["--port", str(self.port), "--quiet-seconds", str(quiet_seconds)]
        self.process = None
        self.module = "harness.fake_grader" if fake_grader else "rop_worker"
        self._log = folder / f"{command}-{self.http_port}.log"
        self.env = {f"ROP_{name.upper()}": str(value) for name, value in settings.items()}

    def launch(self):
        own = ["--data-dir", self.data_dir, "--http-port", str(self.http_port)]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", self.module, self.command, *own, *self.options],
                cwd=self.checkout,
                env=os.environ | self.env,
                stdout=log,
                stderr=log,
            )

    def wait_until_ready(self):
        wait_for(lambda: self.process.poll() is not None or self._is_ready(), 180, f"rop {self.command} to be ready")
        assert self.process.poll() is None, self.log

    def start(self):
        self.launch()
        self.wait_until_ready()

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log)  # pytest shows it when the test has failed.

    @property
    def log(self):
        return self._log.read_text()

    def send(self, *paths, check=True):
        """Send files in one association, with DCMTK."""
        return run("storescu", "-v", "-R", "-aec", "ROP", "127.0.0.1", self.port, *paths, check=check)

    def get(self, path):
        # Plain HTTP needs no certificates, and loading them for each poll is slow.
        return httpx.get(f"http://127.0.0.1:{self.http_port}{path}", trust_env=False, verify=False)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [s for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items()]
        assert samples, f"there is no {name} with {labels}"
        return sum(sample.value for sample in samples)

    def status(self):
        result = rop("status", "--json", "--data-dir", self.data_dir, env=self.env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def _is_ready(self):
        time.sleep(0.1)  # Leave the processor to the start-up.
        try:
            return self.get("/readyz").is_success
        except httpx.TransportError:
            return False
