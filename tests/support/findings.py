"""The findings of some objects: as files, and as a cluster."""

import copy
import json
import tempfile
from pathlib import Path

from dashboard.lint.checking import check_files
from dashboard.lint.files import read_files
from dashboard.models import Finding
from tests.support import builders as b
from tests.support.dumps import as_list, rows


def linted(*objects, **flags):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "objects.json")
        path.write_text(json.dumps(as_list(objects)))
        flags = {name.replace("_", "-"): value for name, value in flags.items()}
        return [each.finding for each in check_files(read_files([str(path)]), flags).findings]


def stored(cluster="prod"):
    rows = Finding.objects.filter(cluster__name=cluster, resolved_at=None)
    return list(rows.exclude(first_seen_at=None))


def brief(findings):
    """Each as its severity, rule, name and field."""
    return sorted(
        (str(each.severity), each.rule, getattr(each, "about", each).name, each.field)
        for each in findings
    )


def changed(made, version=None, status=..., metadata=None, **spec):
    """A copy. None removes a field."""
    made = copy.deepcopy(made)
    made["spec"] = {
        key: each for key, each in (made.get("spec", {}) | spec).items() if each is not None
    }
    made["metadata"] |= metadata or {}
    if version:
        made["apiVersion"] = f"{made['apiVersion'].partition('/')[0]}/{version}"
    if status is not ...:
        made["status"] = status
    return {key: each for key, each in made.items() if each is not None}


def cq(name="cq", *quotas, cohort=None, **changes):
    return changed(b.cluster_queue(name, *(quotas or [b.quota(4)]), cohort=cohort), **changes)


def checked_by(name, **more):
    return cq(admissionChecksStrategy={"admissionChecks": [{"name": name, **more}]})


def preempting(reclaim, borrow, **changes):
    return cq(
        preemption={"reclaimWithinCohort": reclaim, "borrowWithinCohort": {"policy": borrow}},
        **changes,
    )


FAIR = {"conditions": [b.condition("Active")], "fairSharing": {"weightedShare": 0}}

RECLAIMS = {"reclaimWithinCohort": "Any"}

FLAVOR, MAIN = b.flavor(), b.local_queue("ours", "main", "cq")

BROKEN = cq("cq", b.quota(1, flavor="defualt"), b.quota(1, b.GPU))


def the_finding(client, rule="flavor-missing", **query):
    (found,) = rows(client, "findings", rule=rule, **query)
    return found
