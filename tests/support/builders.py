"""Builds valid objects for tests. Those that the benchmarks need too are defined there."""

import json

from benchmarks.builders import (  # noqa: F401
    API,
    CREATED,
    GPU,
    cluster_queue,
    cohort,
    condition,
    flavor,
    kueue_object,
    local_queue,
    namespace,
    quota,
    workload,
)


def kube_system(uid):
    """Return the namespace whose UID tells one cluster from another."""
    metadata = {"name": "kube-system", "uid": uid}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def deployment(*containers, name="kueue-system/kueue-controller-manager"):
    """Each container is a name and an image."""
    home, name = name.split("/")
    pod = {"containers": [{"name": container, "image": image} for container, image in containers]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": home, "name": name},
        "spec": {"template": {"spec": pod}},
    }


def kueue_config_map(name="kueue-system/kueue-manager-config", version="v1beta2", **settings):
    """Build the ConfigMap with Kueue's Configuration. JSON is YAML too."""
    home, name = name.split("/")
    header = {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration"}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": home, "name": name},
        "data": {"controller_manager_config.yaml": json.dumps(header | settings)},
    }


def two_teams():
    """Build two teams. Ours borrows 1 of the other's 4 cpu. All the other's names have `secret`."""
    return [
        flavor(),
        flavor("secret-flavor"),
        cohort("root"),
        cohort("secret-cohort", parent="root"),
        cluster_queue("research", quota(2), cohort="root"),
        cluster_queue(
            "secret-queue", quota(4), quota(1, GPU, "secret-flavor"), cohort="secret-cohort"
        ),
        local_queue("ours", "main", "research"),
        local_queue("secret-space", "secret-local", "secret-queue"),
        local_queue("secret-space", "secret-guest", "research"),
        workload("running", requests={"cpu": "3"}, admitted_in="research"),
        workload("waiting", requests={"cpu": "5"}, priority=7),
        workload("secret-running", "secret-space", "secret-local", admitted_in="secret-queue"),
        workload("secret-waiting", "secret-space", "secret-guest", {"cpu": "4"}),
        workload("secret-lost", "secret-space", "secret-nowhere"),
    ]
