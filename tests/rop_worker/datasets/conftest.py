import io

import pytest
from PIL import Image
from typer.testing import CliRunner

from rop_worker.cli import app


@pytest.fixture
def data():
    """Runs `rop data ...` in this process, and returns what it printed. A UserError is raised."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, ["data", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture(scope="session")
def tiny():
    """A small JPEG whose bytes differ with the key."""
    content = io.BytesIO()
    Image.new("RGB", (16, 12), "red").save(content, "JPEG")
    return lambda key: content.getvalue() + str(key).encode()


@pytest.fixture
def lay_out(tmp_path):
    def write(files, folder="set"):
        for name, content in files.items():
            path = tmp_path / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / folder

    return write
