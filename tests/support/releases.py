"""The data folders that earlier releases wrote."""

import tarfile
import uuid

import psycopg

from harness.data import REPOSITORY
from rop_worker.config.settings import Settings


def unpack_release(request, folder, name):
    """The settings of a site that has just been upgraded from this fixture, on the database that the request names."""
    with tarfile.open(REPOSITORY / f"tests/fixtures/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    url = None
    if request.param == "postgresql":
        server, database = request.getfixturevalue("postgres").url, f"release_{uuid.uuid4().hex}"
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {database}")
        url = f"{server.rpartition('/')[0]}/{database}"
        dump = (folder / "postgresql.sql").read_text().splitlines()
        with psycopg.connect(url) as connection:
            connection.execute("\n".join(line for line in dump if not line.startswith("\\")))
    return Settings(data_dir=folder / request.param, database_url=url, quiet_seconds=0, min_free_megabytes=1)
