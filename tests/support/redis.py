"""A real Redis on loopback."""

import subprocess

import redis

from tests.support.tools import free_port, is_listening, require, wait_for


class Redis:
    """Keeps its port across `kill` and `start`, and nothing else: it saves no data."""

    def __init__(self):
        self._server = require("redis-server")
        self._process = None
        self.port = free_port()
        self.url = f"redis://:hunter2@127.0.0.1:{self.port}/0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        arguments = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--requirepass", "hunter2"]
        self._process = subprocess.Popen([self._server, *arguments], stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self.port), what="Redis to start")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def waiting_clients(self):
        with redis.Redis.from_url(self.url) as client:
            return client.info("clients")["blocked_clients"]
