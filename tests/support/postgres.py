"""A real PostgreSQL on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.tools import free_port, require, wait_for


class Postgres:
    """Keeps its port and data across `stop` and `start`."""

    def __init__(self):
        self._initdb, self._postgres = require("initdb"), require("postgres")
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._process = None
        self.port = free_port()
        self.url = f"postgresql://rop@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="rop-postgres-"))  # pytest's folders are closed to other users.
        if self._user:
            shutil.chown(self._folder, self._user)
        arguments = ["-D", "data", "-U", "rop", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self._initdb, *arguments], cwd=self._folder, user=self._user, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        arguments = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self._process = subprocess.Popen(
            [self._postgres, *arguments], cwd=self._folder, user=self._user, stderr=subprocess.DEVNULL
        )
        wait_for(self._answers, what="PostgreSQL to start")

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def kill(self):
        """SIGKILL for the server and all its backends, so that the next start has to recover."""
        server = psutil.Process(self._process.pid)
        server.suspend()  # Or it could fork a backend that this misses.
        for process in (*server.children(), server):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()

    def new_database(self):
        """The URL of an empty schema, which is much quicker to make and remove than a database."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def _answers(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True
