"""Runs a scheduler's simulation on what is stored, and names the workloads in its answer."""

from django.db.models import Q

from dashboard.domain.forecasts import Alteration
from dashboard.models import Cluster, Queue, Workload
from dashboard.models.inventory import read_contenders, read_inventory


def simulate(queues=(), **changes):
    """`queues` are records, as they would be."""
    (installation,) = Cluster.objects.get().installations
    inventory = read_inventory(installation, Queue.objects.filter(deleted_at=None), Q())
    work = read_contenders(installation, inventory.workloads, Q())
    alteration = Alteration({each.key: each for each in queues}, **changes)
    return installation.adapter.simulate(inventory, work, alteration)


def named(uids):
    return {str(each) for each in Workload.objects.filter(uid__in=uids)}
