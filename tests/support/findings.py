"""Gets the findings of some objects: as files, and as a cluster."""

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
        return [located.finding for located in check_files(read_files([str(path)]), flags).findings]


def stored(cluster="prod"):
    rows = Finding.objects.filter(cluster__name=cluster, resolved_at=None)
    return list(rows.exclude(first_seen_at=None))


def brief(findings):
    """Return each finding as its severity, rule, name and field."""
    return sorted(
        (
            str(finding.severity),
            finding.rule,
            getattr(finding, "about", finding).name,
            finding.field,
        )
        for finding in findings
    )


def changed(made, version=None, status=..., metadata=None, **spec):
    """Return a copy with these changes. None removes a field."""
    made = copy.deepcopy(made)
    made["spec"] = {
        key: value for key, value in (made.get("spec", {}) | spec).items() if value is not None
    }
    made["metadata"] |= metadata or {}
    if version:
        made["apiVersion"] = f"{made['apiVersion'].partition('/')[0]}/{version}"
    if status is not ...:
        made["status"] = status
    return {key: value for key, value in made.items() if value is not None}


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
