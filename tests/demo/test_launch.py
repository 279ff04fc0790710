from datetime import timedelta

import pytest

from dashboard.demo.launch import simulated_clusters
from dashboard.kube.errors import NotConfigured
from dashboard.models import Cluster


@pytest.mark.parametrize(
    ("name", "context"), [("demo", "demo"), ("prod", "prod"), ("demo", ""), ("demo-volcano", "")]
)
def test_the_demo_refuses_a_database_with_a_real_cluster(db, name, context):
    Cluster.objects.create(name=name, context=context)

    with pytest.raises(NotConfigured, match="holds a real cluster"), simulated_clusters():
        pass


def test_it_starts_on_a_database_that_has_only_its_kueue_cluster(
    db, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr("dashboard.demo.past.HISTORY", timedelta(minutes=3))
    settings.KUBECONFIG = str(tmp_path / "kubeconfig")
    settings.DEMO_PROMETHEUS_FILE, settings.PROMETHEUS_URL = tmp_path / "prometheus.json", {}
    Cluster.objects.create(name="demo", context="queuedeck-simulated")

    with simulated_clusters():
        stored = {cluster.name: cluster.schedulers for cluster in Cluster.objects.all()}

    assert stored == {"demo": ["kueue"], "demo-volcano": ["volcano"]}
