"""A real Redis on loopback."""

import subprocess

import redis

from harness.tools import free_port, is_listening, require, wait_for


class Redis:
    """Keeps its port across `kill` and `start`, and saves no data. With an `identity` it uses TLS."""

    def __init__(self, identity=None, password="hunter2"):
        self._server = require("redis-server")
        self._process = None
        self.port = free_port()
        self.url = f"{'rediss' if identity else 'redis'}://:{password}@127.0.0.1:{self.port}/0"
        self._options = ["--requirepass", password, "--port", str(0 if identity else self.port)]
        if identity:
            self._options += ["--tls-port", str(self.port), "--tls-auth-clients", "no"]
            self._options += ["--tls-cert-file", identity.certificate, "--tls-key-file", identity.key]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        arguments = ["--bind", "127.0.0.1", "--save", "", *self._options]
        self._process = subprocess.Popen([self._server, *arguments], stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self.port), what="Redis to start")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def waiting_clients(self):
        with redis.Redis.from_url(self.url) as client:
            return client.info("clients")["blocked_clients"]
