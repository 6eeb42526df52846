import re

import pytest
import yaml

from harness.data import REPOSITORY
from harness.tools import run

CASES = REPOSITORY / "monitoring/alerts.test.yaml"
GROUPS = yaml.safe_load((REPOSITORY / "helm/rop-worker/files/alerts.yaml").read_text())["groups"]
ALERTS = {rule["alert"]: rule for group in GROUPS for rule in group["rules"] if "alert" in rule}


def test_the_rules_pass_their_cases():
    assert "SUCCESS" in run("promtool", "test", "rules", CASES).stdout


def test_each_alert_has_a_firing_case_and_a_quiet_one():
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    for fires in (True, False):
        assert {check["alertname"] for check in checks if bool(check["exp_alerts"]) is fires} == set(ALERTS)


def test_each_alert_links_to_its_runbook_entry():
    assert set(re.findall(r"^### (Rop\w+)$", (REPOSITORY / "docs/monitoring.md").read_text(), re.M)) == set(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{name.lower()}"


@pytest.mark.parametrize(
    ("alert", "receiver"),
    [
        ("RopUrgentResultIssued", "clinicians"),
        ("RopTreatmentDeadline", "clinicians"),
        ("RopInfantOverdue", "coordinators"),
        ("RopUrgentReportUndelivered", "ops-on-call"),
        ("RopDiskFilling", "ops-inbox"),
    ],
)
def test_the_example_route(alert, receiver):
    labels = [f"{name}={value}" for name, value in ALERTS[alert]["labels"].items()]
    config = f"--config.file={REPOSITORY / 'monitoring/alertmanager.yaml'}"
    assert run("amtool", "config", "routes", "test", config, *labels).stdout.splitlines()[-1] == receiver
