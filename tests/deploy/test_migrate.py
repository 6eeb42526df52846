from harness.service import rop
from harness.tools import free_port


def test_it_makes_a_ledger_that_other_commands_can_open(tmp_path):
    assert "is up to date" in rop("migrate", "--data-dir", tmp_path / "new").stdout
    assert rop("status", "--data-dir", tmp_path / "new").returncode == 0


def test_it_says_once_what_it_waits_for_and_then_gives_up(tmp_path):
    env = {"ROP_DATABASE_URL": f"postgresql://rop:hunter2@127.0.0.1:{free_port()}/rop"}
    result = rop("migrate", "--data-dir", tmp_path, "--wait", 2, env=env)
    assert result.returncode == 1
    assert [line.split(": ")[0] for line in result.stderr.splitlines()] == ["waiting", "rop"]
    assert "hunter2" not in result.stderr
