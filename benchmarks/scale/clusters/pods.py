"""A job's pod template, which is most of its bytes."""

import random

from benchmarks.scale.clusters.teams import Job, resources
from benchmarks.servers.control_plane import Json
from dashboard.demo.objects import GPU


def slim_template(job: Job) -> Json:
    return {"spec": {"containers": [{"name": "trainer", "resources": {"requests": resources(1)}}]}}


def usual_template(job: Job) -> Json:
    chance = random.Random(job.uid)
    container = {
        "name": "trainer",
        "image": f"example.com/ml/trainer:1.{chance.randrange(40)}.{chance.randrange(10)}",
        "command": ["python", "-m", "trainer.main"],
        "args": [f"--seed={chance.getrandbits(32)}", f"--output=/data/runs/{job.name}"],
        "env": [
            {"name": f"HYPERPARAMETER_{number}", "value": f"{chance.random():.8f}"}
            for number in range(chance.randint(4, 30))
        ],
        "resources": {"requests": resources(1), "limits": resources(1)},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    zones = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["west-1", "west-2"]}
    nodes = {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}
    return {
        "metadata": {
            "labels": {"batch.kubernetes.io/job-name": job.name},
            "annotations": {
                "example.com/submitted-by": f"user-{chance.randrange(500)}@example.com",
                "example.com/commit": f"{chance.getrandbits(160):040x}",
            },
        },
        "spec": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes}},
            "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "datasets"}}],
            "tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}],
            "restartPolicy": "Never",
            "dnsPolicy": "ClusterFirst",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "terminationGracePeriodSeconds": 30,
        },
    }
