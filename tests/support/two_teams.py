"""Reads and changes the objects of both `two_teams`, on a fake cluster."""

from tests.support import builders as b
from tests.support.acting import edit

RESEARCH = "/api/v1/cluster-queues/prod/kueue/research/"
MODELS = "/api/v1/cluster-queues/prod/volcano/models/"
CPU, GPUS = {"flavor": "default", "resource": "cpu"}, {"resource": b.GPU}
MOVE = CPU | {"to": "secret-queue", "amount": "1"}


def kueue(fake, name="research"):
    spec = fake.store.get("ClusterQueue", "", name)["spec"]
    return spec["stopPolicy"], int(
        spec["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"]
    )


def models(volcano):
    queue = volcano.store.get("Queue", "", "models")
    return queue["status"]["state"], queue["spec"].get("deserved")


def end_the_running_job(fake):
    fake.store.delete(fake.store.get("Workload", "ours", "job-running"))


def hold_gpus(volcano, count):
    edit(
        volcano,
        "Queue",
        "models",
        lambda queue: queue["status"]["allocated"].update({b.GPU: count}),
    )


def set_closing(volcano):
    edit(volcano, "Queue", "models", lambda queue: queue["status"].update(state="Closing"))
    volcano.poll()
