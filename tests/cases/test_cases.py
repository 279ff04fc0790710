"""Loads each folder's dump, and asks the API what its `expect.json` lists."""

import json
import re
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.acting import act
from tests.support.dumps import load_bytes, rows
from tests.support.fit import ask

CHECKS = [
    pytest.param(path.parent, case["at"], check, id=f"{path.parent.name}-{number}")
    for path in sorted(Path(__file__).parent.glob("*/expect.json"))
    for case in [json.loads(path.read_text())]
    for number, check in enumerate(case["checks"], 1)
]


def workload(client, check):
    (row,) = named_workloads(client, check, check["workload"])
    return field_of(client.get(row["url"]).json(), check)


def attention(client, check):
    return bool(named_workloads(client, check, check["attention"], attention="not-ready"))


def named_workloads(client, check, full_name, **filters):
    namespace, _, name = full_name.rpartition("/")
    filters |= {"namespace": namespace, "cluster": check.get("cluster")}
    listed = rows(client, "workloads", **{key: value for key, value in filters.items() if value})
    return [row for row in listed if name in (row["name"], row["job"]["name"])]


def queue(client, check):
    queues = rows(client, "cluster-queues") + rows(client, "cohorts")
    (row,) = (row for row in queues if row["name"] == check["queue"])
    if "action" not in check:
        return field_of(row, check)
    answer = act(client, row["url"], dry_run=True, **check["action"])
    return field_of(answer.json() | {"status": answer.status_code}, check)


def fit(client, check):
    question = dict(check["fit"])
    if "manifest" in question:
        question["manifest"] = json.dumps(question["manifest"])
    return field_of(ask(client, **question).json(), check)


def capacity(client, check):
    listed = rows(client, "capacity")
    (row,) = (row for row in listed if [row["flavor"], row["resource"]] == check["capacity"])
    return field_of(row, check)


def findings(client, check):
    found = rows(client, "findings")
    return sorted({row["rule"] for row in found if check["findings"] in ("*", row["name"])})


def stalls(client, check):
    clusters = (row for row in rows(client, "clusters") if check["stalls"] in ("*", row["name"]))
    return sorted(stall["reason"] for cluster in clusters for stall in cluster["stalls"])


def field_of(answer, check):
    for name, resource in re.findall(r"(\w+)(?:\[(.+?)\])?", check["field"]):
        answer = answer[name]
        if resource and isinstance(answer, list):
            (answer,) = (row for row in answer if row["resource"] == resource)
        elif resource:
            answer = answer[resource]
    return answer


def meets(found, want):
    text = found if isinstance(found, str) else json.dumps(found)
    match want:
        case {"one_of": values}:
            return found in values
        case {"not": values}:
            return found not in values
        case {"set": values}:
            return set(found) == set(values)
        case {"contains": pattern}:
            return bool(re.search(pattern, text))
        case {"lacks": pattern}:
            return found is not None and not re.search(pattern, text)
    return found == want


@pytest.mark.parametrize(("folder", "at", "check"), CHECKS)
def test_a_case_is_answered_as_expected(admin, folder, at, check):
    for dump in sorted(set(folder.glob("*.json")) - {folder / "expect.json"}):
        load_bytes(dump.read_bytes(), dump.stem, datetime.fromisoformat(at))
    questions = workload, attention, queue, fit, capacity, findings, stalls
    (question,) = (question for question in questions if question.__name__ in check)

    found = question(admin, check)

    assert meets(found, check["want"]), found
