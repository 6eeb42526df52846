"""One cache of compiled SQL for all the ledgers of a test process.

SQLAlchemy keeps a cache for each engine. Every test, and every command in it, opens a ledger with a new engine, and
would spend much of its time compiling the same statements again.
"""

from sqlalchemy import Engine, event


class _ByKindOfDatabase:
    """SQLAlchemy's key begins with the engine's own dialect object. This goes by the dialect's name instead."""

    def __init__(self):
        self._compiled = {}

    def get(self, key):
        dialect, *statement = key
        return self._compiled.get((dialect.name, *statement))

    def __setitem__(self, key, compiled):
        dialect, *statement = key
        self._compiled[dialect.name, *statement] = compiled


def share_compiled_statements():
    cache = _ByKindOfDatabase()

    @event.listens_for(Engine, "engine_connect")
    def use_the_cache(connection):
        connection.execution_options(compiled_cache=cache)
