"""The chart in a real kube-apiserver, under the restricted pod security level."""

import pytest

from tests.support import chart
from tests.support.chart import CHART, EXAMPLES, options


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with chart.cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.define("monitoring.coreos.com", "v1", "ServiceMonitor")
        cluster.define("monitoring.coreos.com", "v1", "PrometheusRule")
        cluster.define("keda.sh", "v1alpha1", "ScaledObject")
        yield cluster


@pytest.mark.parametrize(("example", "count"), list(zip(EXAMPLES, (5, 2, 4), strict=True)))
def test_each_example_is_accepted_with_its_pods(cluster, example, count):
    namespace = cluster.restricted_namespace(f"rop-{example}")
    installed = cluster.helm("install", "rop", CHART, "--namespace", namespace, *options(example))
    assert "warning" not in installed.stdout.lower()

    # The level is enforced on pods alone, and there is no controller to make them.
    apps, pods = f"/apis/apps/v1/namespaces/{namespace}", f"/api/v1/namespaces/{namespace}/pods"
    workloads = cluster.get(f"{apps}/deployments")["items"] + cluster.get(f"{apps}/statefulsets")["items"]
    for each in cluster.get(f"/apis/batch/v1/namespaces/{namespace}/cronjobs")["items"]:
        workloads.append(each | {"spec": each["spec"]["jobTemplate"]["spec"]})
    assert len(workloads) == count
    for workload in workloads:
        pod = workload["spec"]["template"]
        pod["metadata"]["name"] = workload["metadata"]["name"]
        cluster.create(pods, pod)
        assert pod["spec"]["enableServiceLinks"] is False
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
            assert container["securityContext"]["readOnlyRootFilesystem"]

    del pod["spec"]["securityContext"]["runAsNonRoot"]
    pod["metadata"]["name"] = "lax"
    assert 'violates PodSecurity "restricted' in cluster.client.post(pods, json=pod).json()["message"]


def test_a_restore_runs_in_place_of_the_service_until_the_next_upgrade(cluster):
    namespace = cluster.restricted_namespace("restoring")

    def deploy(changes):
        values = options("default", {"backup.enabled": True, "backup.existingClaim": "kept"} | changes)
        assert (
            "warning" not in cluster.helm("upgrade", "--install", "rop", CHART, "-n", namespace, *values).stdout.lower()
        )
        kinds = (("apps", "deployments"), ("batch", "cronjobs"), ("batch", "jobs"))
        return [len(cluster.get(f"/apis/{group}/v1/namespaces/{namespace}/{kind}")["items"]) for group, kind in kinds]

    assert deploy({"backup.restore": "rop-20260219T021500Z"}) == [1, 0, 1]  # The one Deployment is Redis.
    assert deploy({}) == [4, 1, 0]


def test_passwords_and_data_outlast_an_upgrade_and_an_uninstall(cluster):
    namespace = cluster.restricted_namespace("lasting")
    core = f"/api/v1/namespaces/{namespace}"

    def deploy(changes=None, check=True):
        arguments = ["--install", "rop", CHART, "--namespace", namespace, *options("default", changes)]
        return cluster.helm("upgrade", *arguments, check=check)

    def kept():
        claims = [claim["metadata"] for claim in cluster.get(f"{core}/persistentvolumeclaims")["items"]]
        live = {claim["name"]: claim["uid"] for claim in claims if "deletionTimestamp" not in claim}
        return live, cluster.get(f"{core}/secrets/rop-passwords")["data"]

    def pod_annotations():
        deployment = cluster.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/rop-listener")
        return deployment["spec"]["template"]["metadata"]["annotations"]

    deploy()
    at_first, annotations = kept(), pod_annotations()
    assert set(at_first[0]) == {"rop-spool", "rop-postgresql"}

    deploy({"settings.quiet_seconds": 30})
    assert kept() == at_first
    assert pod_annotations() != annotations, "new settings must restart the pods"

    cluster.helm("uninstall", "rop", "--namespace", namespace)
    assert cluster.get(f"/apis/apps/v1/namespaces/{namespace}/deployments")["items"] == []
    assert kept() == at_first

    assert "ledger is in bundled PostgreSQL" in deploy({"mode": "single"}, check=False).stdout
    deploy()
    assert kept() == at_first
