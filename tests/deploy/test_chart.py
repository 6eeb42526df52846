"""What the chart renders, and the values that it refuses."""

import json
import tomllib

import pytest
import yaml

from harness.tools import run
from rop_worker import __version__
from rop_worker.config.settings import Settings
from tests.support.chart import CHART, EXAMPLES, options, render


@pytest.mark.parametrize("example", [None, *EXAMPLES])
def test_lint(example):
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, *(options(example) if example else ())).stdout


def test_the_chart_is_for_this_release():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_every_setting_can_be_reached():
    offered = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]["properties"]
    objects = render("single", {"web.url": "https://rop.example.org", "tls.callerCaSecret": "cameras-ca"})
    rendered = tomllib.loads(objects["ConfigMap", "rop-settings"]["data"]["rop.toml"])
    assert rendered["tls_caller_ca"] == "/run/rop/caller-ca/ca.crt"
    assert all(text in str(objects.values()) for text in ("cameras-ca", "'mountPath': '/run/rop/caller-ca'"))
    otherwise = {"role", "database_url", "database_url_file", "broker_url", "broker_url_file"}
    otherwise |= {"notify", "ward", "escalate_to", "coordinator", "oidc_client_secret"}  # In settingsSecret.
    assert {*offered, *rendered, *otherwise} == set(Settings.model_fields)


def test_the_first_releases_values_still_render():
    assert render("large", {"backup": None}) == render("large")
    own = {"passwordsSecret": "own"}
    assert render("default", own | {"web": None, "settingsSecret": None}) == render("default", own)


def test_text_and_numbers_reach_the_settings_unchanged():
    given = {"site_name": 'Hôpital "Ünï" <&> \\ {{ x }}\nport = 1 🏥', "min_free_megabytes": 20_000_000}
    objects = render("default", {f"settings.{key}": value for key, value in given.items()})
    assert given.items() <= tomllib.loads(objects["ConfigMap", "rop-settings"]["data"]["rop.toml"]).items()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image.repository": ""}, "no image is published"),
        ({"image.tag": "latest"}, "name a version"),
        ({"settings.allowed_callers": []}, "set settings.allowed_callers"),
        ({"settings.allowed_callers": ["RETCAM"]}, "anyone who reaches"),
        ({"settings.allowed_callers": ["A@192.0.2.7", "*@0.0.0.0/0"]}, "anyone who reaches"),
        ({"settings.allowed_callers": ["RETCAM@camera.example.org"]}, "no host name"),
        ({"settings.send_to": []}, "no report reaches anyone"),
        ({"settings.send_to": ["pacs.example.org:104"]}, "must look like dicom://AE@HOST:PORT"),
        ({"settings.send_to": ["https://rop:hunter2@pacs.example.org/web"]}, "holds a password"),
        ({"settings.send_to": ["dicom+tls://PACS@pacs.example.org:2762?verify=no"]}, "impostor"),
        ({"settings.send_to": ["file:///import"]}, "extraVolumes"),
        ({"settings.quiet_second": 5}, "quiet_second"),
        ({"settings.database_url": "postgresql://rop@db/rop"}, "database_url"),
        ({"grade.replica": 2}, "replica"),
        ({"deliver.replicas": 0}, "replicas"),
        ({"spool.size": "100GB"}, "size"),
        ({"grade.resources.limits.memory": "512m"}, "memory"),
        ({"settings.units": {"north": {"callers": ["NEO"]}}}, "anyone who reaches"),
        ({"settings.units": {"north": {"callers": ["A@192.0.2.1"], "notify": "mailto://a:hunter2@b"}}}, "notify"),
        ({"settings.send_to": ["fhir+https://rop:hunter2@ehr.example.org/r4"]}, "holds a password"),
        ({"web.url": "http://rop.example.org"}, "url"),
        ({"web.tls": True}, "web.tls needs"),
        ({"tls.listen": True}, "needs tls.secret"),
        ({"tls.requireClientCertificate": True}, "needs tls.listen"),
        ({"site.logo": "logo.png"}, "site.configMap"),
        ({"backup.enabled": True}, "need backup.existingClaim"),
        ({"backup.enabled": True, "backup.existingClaim": "rop-spool"}, "other than the spool"),
        ({"backup.restore": "../x'; y", "backup.existingClaim": "kept"}, "restore"),
        ({"grade.gpus": 1}, "all pods share a node"),
        ({"keda.enabled": True}, "prometheusUrl"),
        ({"mode": "single", "grade.replicas": 2}, "one pod"),
        ({"mode": "single", "spool.accessMode": "ReadWriteMany"}, "SQLite"),
    ],
)
def test_unsafe_or_mistyped_values_are_refused(changes, message):
    result = run("helm", "template", "rop", CHART, *options("default", changes), check=False)
    assert result.returncode == 1
    assert message in result.stdout
    assert "hunter2" not in result.stdout


def test_only_allowed_callers_reach_the_port_and_keep_their_addresses():
    objects, ranges = render("large"), ["192.0.2.7/32", "2001:db8::9/128", "192.0.2.17/32"]
    service = objects["Service", "rop-dicom"]["spec"]
    assert (service["externalTrafficPolicy"], service["loadBalancerSourceRanges"]) == ("Local", ranges)
    dicom = objects["NetworkPolicy", "rop"]["spec"]["ingress"][0]
    assert dicom["ports"] == [{"port": 11112}, {"port": 2575}]
    assert dicom["from"] == [{"ipBlock": {"cidr": each}} for each in ranges]


@pytest.mark.parametrize(("mode", "component"), [("single", "all"), ("scaled", "web")])
def test_the_ingress_leads_to_the_pod_that_serves_the_reading_room(mode, component):
    assert ("Service", "rop-web") not in render("default", {"mode": mode})
    objects = render("default", {"mode": mode, "web.url": "https://rop.example.org:8443"})
    assert objects["Ingress", "rop-web"]["spec"]["tls"] == [{"hosts": ["rop.example.org"]}]
    pod = objects["Deployment", f"rop-{component}"]["spec"]["template"]
    assert objects["Service", "rop-web"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert {"name": "web", "containerPort": 8080} in pod["spec"]["containers"][0]["ports"]
    assert objects["NetworkPolicy", "rop"]["spec"]["ingress"][1]["ports"] == [{"port": 8080}]


def test_a_caller_without_an_address_is_not_shut_out():
    objects = render("default", {"service.type": "ClusterIP", "settings.allowed_callers": ["A@192.0.2.7", "PACS"]})
    assert objects["NetworkPolicy", "rop"]["spec"]["ingress"][0] == {"ports": [{"port": 11112}]}


def test_a_unit_that_watches_a_folder_needs_no_caller():
    objects = render("default", {"settings.units": {"north": {"watch_folder": "/mnt/north/rop"}}})
    assert objects["Service", "rop-dicom"]["spec"]["loadBalancerSourceRanges"] == ["192.0.2.7/32"]


def test_only_grade_workers_take_a_gpu_and_keda_counts_them():
    objects = render("large")
    specs = {name: each["spec"] for (kind, name), each in objects.items() if kind == "Deployment"}
    limits = {name: spec["template"]["spec"]["containers"][0]["resources"]["limits"] for name, spec in specs.items()}
    assert [name for name in specs if "nvidia.com/gpu" in limits[name]] == ["rop-grade"]
    scaled = objects["ScaledObject", "rop-grade"]["spec"]["scaleTargetRef"]["name"]
    assert [name for name, spec in specs.items() if "replicas" not in spec] == [scaled]


@pytest.mark.parametrize(
    ("values", "changes", "requests", "memory_limit"),
    [
        ("default", {}, {"cpu": "1", "memory": "2048Mi"}, "6144Mi"),
        ("default", {"settings.threads": 16}, {"cpu": "1", "memory": "9216Mi"}, "13312Mi"),
        ("large", {}, {"cpu": "16", "memory": "10240Mi"}, "14336Mi"),
        ("large", {"grade.resources.requests.cpu": "500m"}, {"cpu": "500m", "memory": "10240Mi"}, "14336Mi"),
        ("large", {"grade.resources.limits.memory": "8Gi"}, {"cpu": "16", "memory": "2Gi"}, "8Gi"),
    ],
)
def test_a_grade_workers_resources_follow_its_cores_unless_they_are_given(values, changes, requests, memory_limit):
    (container,) = render(values, changes)["Deployment", "rop-grade"]["spec"]["template"]["spec"]["containers"]
    assert (container["resources"]["requests"], container["resources"]["limits"]["memory"]) == (requests, memory_limit)


def test_alerts_and_dashboard_are_installed_as_written():
    objects = render("large")
    assert objects["PrometheusRule", "rop"]["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    dashboard = objects["ConfigMap", "rop-dashboard"]["data"]["rop-worker.json"]
    assert dashboard == (CHART / "files/dashboard.json").read_text()
