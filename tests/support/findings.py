"""The findings of some objects: as files, and as a cluster."""

import copy
import json
import tempfile
from pathlib import Path

from dashboard.lint.checking import check
from dashboard.lint.files import read_files
from dashboard.models import Finding
from tests.support.dumps import as_list


def linted(*objects, **flags):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "objects.json")
        path.write_text(json.dumps(as_list(objects)))
        flags = {name.replace("_", "-"): value for name, value in flags.items()}
        return [each.finding for each in check(read_files([str(path)]), flags).findings]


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
