"""Builds manifests as people write them, and reads what `queuedeck lint` says of them."""

import json

CLEAN = """\
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: a100
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: a100
      resources:
      - name: nvidia.com/gpu
        nominalQuota: 8
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
spec:
  clusterQueue: research
"""

FAULTY = (
    CLEAN.replace(": 8", ": 8Gi")
    + """\
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: batch
  labels:
    tier: 1
  annotations:
spec:
  weight: 2
  capability:
    cpu: 0
"""
)


def as_json(run, files, *arguments):
    status, out, err = run("--format", "json", *(arguments or files), files=files)
    return status, json.loads(out), err
