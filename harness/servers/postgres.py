"""A real PostgreSQL on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from harness.tools import free_port, is_listening, require, wait_for


class Postgres:
    """Keeps its port and data across `stop` and `start`."""

    def __init__(self):
        self._initdb = require("initdb")
        self._postgres = require("postgres")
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
        self._signal(signal.SIGKILL)
        self._process.wait()

    @contextmanager
    def frozen(self):
        """Its connections stay open, and new ones are accepted by the kernel, but nothing is answered."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    @contextmanager
    def behind_pgbouncer(self, url):
        """The URL of the same database through PgBouncer, which shares two server connections by transaction."""
        port = free_port()
        folder = self._folder
        (folder / "users.txt").write_text('"rop" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 2\n"
        )
        command = [require("pgbouncer"), "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=folder, user=self._user, stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(lambda: is_listening(port), what="PgBouncer to start")
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()

    def create_database(self, encoding="UTF8"):
        """The URL of a real, empty database, for a test in which a schema will not do."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'")
        return self.url.removesuffix("postgres") + name

    @contextmanager
    def copy_of(self, url):
        """The URL of a copy of a database from `create_database`, to which nobody may be connected."""
        original = url.rpartition("/")[2]
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {original}")
        yield self.url.removesuffix("postgres") + name
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def new_database(self):
        """The URL of an empty schema, which is much quicker to make and remove than a database."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def _signal(self, number):
        server = psutil.Process(self._process.pid)
        server.suspend()  # Or it could fork a backend that this misses.
        for process in (*server.children(), server):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def _answers(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True
