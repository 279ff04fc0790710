"""Builds the signs of an autoscaler, in the shapes that the autoscalers write."""

import yaml


def autoscaler_status(*groups, namespace="kube-system", text=None):
    """Each group is its target size and its maximum. The status is the YAML of release 1.30."""
    node_groups = [
        {
            "name": f"group-{number}",
            "health": {"cloudProviderTarget": size, "minSize": 0, "maxSize": most},
            "scaleUp": {"status": "NoActivity"},
        }
        for number, (size, most) in enumerate(groups)
    ]
    status = {"autoscalerStatus": "Running", "nodeGroups": node_groups}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "cluster-autoscaler-status", "namespace": namespace, "uid": "status"},
        "data": {"status": text or yaml.safe_dump(status, sort_keys=False)},
    }


def node_pool(name="gpus", labels=None, requirements=(), taints=(), limits=None, used=None):
    claim = {"requirements": list(requirements), "taints": list(taints)}
    template = {"metadata": {"labels": labels or {}}, "spec": claim}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name, "uid": name},
        "spec": {"template": template, "limits": limits or {}},
        "status": {"resources": used or {}},
    }
