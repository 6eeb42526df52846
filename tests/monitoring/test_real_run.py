"""A listener and a worker on Redis and PostgreSQL, with a fake grader, scraped by a real Prometheus."""

import json
import math
import re
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
import yaml
from typer.testing import CliRunner

from harness.data import REPOSITORY
from harness.fake_grader import Shows
from harness.servers.postgres import Postgres
from harness.servers.redis import Redis
from harness.service import Service, rop
from harness.tools import free_port, is_listening, require, run, wait_for
from monitoring import dashboard
from rop_worker.cli import app
from tests.support.infants import ago
from tests.support.pipeline import photograph

RULES = REPOSITORY / "helm/rop-worker/files/alerts.yaml"
PANELS = {panel["title"]: panel for panel in json.loads(dashboard.TARGET.read_text())["panels"] if "targets" in panel}
VERDICT = PANELS["Is everything getting through?"]["targets"][0]["expr"]


@contextmanager
def prometheus(folder, ports):
    """Yields a function from a query to its series."""
    targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "rop-worker", "static_configs": targets}],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    port = free_port()
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{port}"]
    process = subprocess.Popen([require("prometheus"), *options, "--log.level=error"], cwd=folder)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:

            def query(expression):
                answer = client.post("/api/v1/query", data={"query": expression.replace("$namespace", ".*")})
                assert answer.is_success, answer.text
                return answer.json()["data"]["result"]

            wait_for(lambda: is_listening(port) and client.get("/-/ready").is_success, what="Prometheus")
            yield query
    finally:
        process.kill()
        process.wait()


def values(series):
    return [float(each["value"][1]) for each in series]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """After a rejected caller, and an urgent exam of which one frame makes the grader fail."""
    folder = tmp_path_factory.mktemp("site")
    (pacs := folder / "pacs").mkdir()
    files = [folder / f"{number}.dcm" for number in range(3)]
    for file, side, shows in zip(files, "RLL", (Shows.STAGE_THREE, Shows.NORMAL, Shows.ERROR), strict=True):
        photograph(side, shows).save_as(file)
    with ExitStack() as stack:
        redis, postgres = stack.enter_context(Redis()), stack.enter_context(Postgres())
        shared = {"database_url": postgres.new_database(), "broker_url": redis.url, "send_to": pacs.as_uri()}
        service = partial(Service, folder, fake_grader=True, log_format="json", **shared)
        listener, worker = service(command="listener", allowed_callers="STORESCU@127.0.0.1"), service(command="worker")
        query = stack.enter_context(prometheus(folder, [listener.http_port, worker.http_port]))
        for each in (listener, worker):
            stack.enter_context(each)
        wait_for(lambda: values(query("count(rop_role == 1)")) == [3], what="a scrape of both")

        run("echoscu", "-aet", "STRANGER", "-aec", "ROP", "127.0.0.1", listener.port, check=False)
        listener.send(*files)
        delivered = 'sum(rop_exam_seconds_count{until="delivered"}) == 1 and sum(rop_undelivered) == 0'
        wait_for(lambda: query(delivered), 60, "the report to be delivered")
        yield SimpleNamespace(query=query, listener=listener, worker=worker)


def test_the_committed_dashboard_is_what_its_source_builds():
    assert dashboard.TARGET.read_text() == dashboard.render(), "run python -m monitoring.dashboard"


def test_every_panel_has_data(site):
    queries = [(title, target["expr"]) for title, panel in PANELS.items() for target in panel["targets"]]
    assert len(queries) >= len(PANELS) > 20
    for title, query in queries:  # On a busy machine a scrape may time out, and leave a gap.
        wait_for(lambda query=query: any(map(math.isfinite, values(site.query(query)))), what=f"data in {title}")


def test_the_rules_and_the_manual_name_the_metrics_that_there_are(site):
    served = set(re.findall(r"^# TYPE (rop_\w+)", site.listener.get("/metrics").text, re.M))
    served |= set(re.findall(r"^# TYPE (rop_\w+)", site.worker.get("/metrics").text, re.M))
    served = {name for name in served if not name.endswith("_created")}
    assert set(re.findall(r"(?<![:\w])rop_\w+", RULES.read_text() + dashboard.render())) <= {
        name + suffix for name in served for suffix in ("", "_bucket", "_sum", "_count")
    }
    assert set(re.findall(r"^\| `(rop_\w+)`", (REPOSITORY / "docs/monitoring.md").read_text(), re.M)) == served


def test_promtool_faults_only_the_one_name_that_users_rely_on(site):
    for each in (site.listener, site.worker):
        command = [require("promtool"), "check", "metrics"]
        result = subprocess.run(command, input=each.get("/metrics").text, capture_output=True, text=True)
        assert [line.split()[0] for line in result.stderr.splitlines()] == ["rop_sender_active_days"]


def test_the_right_alerts_fire(site):
    def raised():
        return {(each["metric"]["alertname"], each["metric"].get("number")) for each in site.query("ALERTS")}

    # The machine's own disk may be filling.
    expected = {("RopUrgentResultIssued", "1"), ("RopCallerRejected", None), ("RopFramesFailing", None)}
    wait_for(lambda: raised() - {("RopDiskFilling", None)} == expected, what="these alerts alone")


def test_a_treatment_past_its_deadline_fires_until_it_is_recorded(site):
    def record(*arguments):
        typed = map(str, ("infant", *arguments, "--data-dir", site.listener.data_dir))
        result = CliRunner().invoke(app, list(typed), env=site.listener.env, catch_exceptions=False)
        assert result.exit_code == 0, result.output

    alert = 'ALERTS{alertname="RopTreatmentDeadline", alertstate="firing", deadline="passed", number="1"}'
    panel = PANELS["Treatments past their deadline"]["targets"][0]["expr"]
    record("enrol", "LATE", "--born", ago(90))
    record("examined", "LATE", "--decision", "treat", "--on", ago(4))
    wait_for(lambda: site.query(alert) and values(site.query(panel)) == [1], what="the alert and the panel")
    record("treated", "LATE", "--kind", "laser", "--eye", "both")
    wait_for(lambda: not site.query(alert) and values(site.query(panel)) == [0], what="both to clear")


def test_one_id_follows_the_exam_through_the_json_logs(site):
    lines = [json.loads(line) for each in (site.listener, site.worker) for line in each.log.splitlines()]
    (exam,) = {line["exam"] for line in lines if "exam" in line}
    story = " ".join(line["message"] for line in lines if line.get("exam") == exam)
    for event in ("receiving from", "grading a frame failed", "process crashed", "revision 1 issued", "delivered to"):
        assert event in story
    assert any(line.get("error", "").endswith("ValueError") for line in lines)
    assert "secret" not in json.dumps(lines).lower()


def test_a_start_that_fails_says_so_in_json(tmp_path):
    result = rop("listener", "--data-dir", tmp_path, env={"ROP_LOG_FORMAT": "JSON"})
    line = json.loads(result.stderr)
    assert (result.returncode, line["level"]) == (1, "critical") and "set both broker_url" in line["message"]


def test_the_verdict_turns_when_the_worker_is_lost(site):
    """Last, since it ends the worker."""
    wait_for(lambda: values(site.query(VERDICT)) == [1], what="a good verdict")
    site.worker.kill()
    wait_for(lambda: values(site.query(VERDICT)) == [0], what="the verdict to turn")
    wait_for(lambda: len(site.query('ALERTS{alertname="RopNoWorker"}')) == 2, what="both roles to be missed")
