"""Asks every route as one user, and judges the answers by that user's role."""

import re
from typing import NamedTuple

from dashboard.models import AccessChange, Grant
from tests.support.routes import fill, objects_of, routes

OPEN = r"/(sign-in/|demo/sign-in/|static/|healthz|readyz)"
FOR_ADMINS = r"/access/|/api/v1/access-changes/<"
# Beside the route itself, by a part of it.
QUERIES = {
    r"^(?!.*(schema|docs|static|reports))[^<]*$": [
        "search=secre",
        "at=now",
        "cluster=prod&ordering=secre",
    ],
    r"reports/.": [
        f"period=today&group={group}"
        for group in ("cohort", "cluster-queue", "local-queue", "namespace", "label&label=team")
    ],
    r"v1/reports/": [
        f"period=today&format=csv&group={group}" for group in ("cluster-queue", "label&label=team")
    ],
    r"^/(cohorts|cluster-queues)/.*>/$": ["at=now"],
    r"runs/$": ["show=all&ordering=-gpu_hours", "show=waits&period=today&label=team"],
    r"v1/runs/$": ["show=all&format=csv"],
    r"findings/$": ["status=silenced"],
    r"charts/": ["chart=members"],
    r"^/fit/": ["queue=prod/kueue/ours/main&cpu=6&priority=100"],
    r"^/workloads/.*actions/": ["action=deactivate"],
    r"^/\w+-queues/.*actions/": ["action=pause"],
    r"^/cohorts/.*actions/": ["action=maintenance"],
    r"^/audit/.*actions/": ["action=undo"],
}
BODIES = {
    r"(cohorts|queues)/.*actions/": [
        {"action": "pause", "reason": "why", "dry_run": is_dry} for is_dry in (True, False)
    ],
    r"findings/.*actions/": [{"action": "silence", "reason": "why"}],
    r"workloads/.*actions/": [{"action": "deactivate", "dry_run": True}],
    r"audit/.*actions/": [{"action": "undo", "reason": "why"}, {"action": "cancel", "reason": "x"}],
    r"v1/fit/": [
        {"namespace": namespace, "requests": {"cpu": "6"}, "priority": "100", **queue}
        for namespace in ("ours", "secret-space")
        for queue in ({"local_queue": "main"}, {"cluster_queue": "models"}, {"local_queue": "x"})
    ],
    r"^/access/": [
        {"action": "delete", "confirmed": "", "name": "new", "user": "the-member"},
        {"holder_kind": "group", "holder": "new", "role": "admin", "cluster": "prod"},
    ],
    r"^/account/tokens/": [{}],
    r"/prices/$": [
        {"cluster": "prod", "resource": "cpu", "price": "1", "from": "2040-01-01", **flavor}
        for flavor in ({}, {"flavor": "unknown"})
    ],
    r"prices/.*delete/": [{}],
}


class Visit(NamedTuple):
    route: str
    of: object
    request: str
    status: int
    markers: set[str]  # Those that the request did not bring itself.


def matching(table, route):
    return [item for part, found in table.items() if re.search(part, route) for item in found]


def markers_in(text):
    return set(re.findall(r"secret-[a-z]+", text))


def walk(client, sample, posts=True):
    for route in routes():
        is_api, found = route.startswith("/api/"), objects_of(route)
        for of in [None] if found is None else sample(found):
            url = fill(route, of)
            asked = [(f"{url}?{query}", None) for query in ["", *matching(QUERIES, route)]]
            asked += [(url, body) for body in matching(BODIES, route) if posts]
            for target, body in asked:
                form = {"content_type": "application/json"} if is_api else {}
                answer = client.get(target) if body is None else client.post(target, body, **form)
                is_file = answer.streaming and not is_api
                text = "" if is_file else answer.getvalue().decode(errors="replace")
                request = f"GET {target}" if body is None else f"POST {target} {body}"
                seen = markers_in(f"{answer.headers} {text}") - markers_in(request)
                yield Visit(route, of, request, answer.status_code, seen)


def of_each_team(objects):
    """Pick, for each scheduler, one of our objects, and the first and the last of theirs."""
    assert objects
    kinds = {}
    for row in objects:
        if isinstance(row, Grant) and row.cluster == "elsewhere":
            continue  # Its holder may remove it, and would walk on with no role.
        kinds.setdefault((getattr(row, "scheduler", ""), is_theirs(row)), []).append(row)
    ends = [found[0] for found in kinds.values()]
    ends += [row for row in objects if getattr(row, "job_name", "") == "evicted"]  # By theirs.
    return list(
        dict.fromkeys(ends + [found[-1] for found in kinds.values() if is_theirs(found[0])])
    )


def of_each_scheduler(objects):
    """Pick one object of each scheduler, marked if possible, for a user who sees every team."""
    kinds = {}
    for row in sorted(of_each_team(objects), key=is_theirs):
        kinds[(row.cluster, row.scheduler) if hasattr(row, "scheduler") else row] = row
    return list(kinds.values())


def is_theirs(of):
    return bool(markers_in(f"{of} {getattr(of, 'namespace', '')} {getattr(of, 'name', '')}"))


def is_of_prod(of):
    return str(getattr(of, "cluster", of)) == "prod" and not isinstance(of, Grant | AccessChange)


def refused(visits, where, *statuses):
    """Return the visits that were not refused. A 405 refuses the method, for every object."""
    chosen = [visit for visit in visits if where(visit)]
    assert chosen
    return [
        (visit.request, visit.status) for visit in chosen if visit.status not in (*statuses, 405)
    ]


def leaks(visits, allowed=()):
    return {visit.request: visit.markers for visit in visits if visit.markers - set(allowed)}


def is_closed(visit):
    return not re.match(OPEN, visit.route)


def is_for_admins(visit):
    return re.match(FOR_ADMINS, visit.route)


def check_stranger(visits):
    assert refused(visits, is_closed, 302, 401) == []
    assert leaks(visits) == {}


def check_kept_out_of_prod(visits):
    assert refused(visits, lambda visit: is_of_prod(visit.of), 404) == []
    assert leaks(visits) == {}


def check_outsider(visits):
    check_kept_out_of_prod(visits)
    assert refused(visits, is_for_admins, 403, 404) == []


def check_other_admin(visits):
    check_kept_out_of_prod(visits)
    assert (
        refused(visits, lambda visit: is_for_admins(visit) and is_theirs(visit.of), 403, 404) == []
    )


def check_member(visits, *also):
    def is_hidden(visit):
        return is_of_prod(visit.of) and is_theirs(visit.of)

    assert refused(visits, is_hidden, 404, *also) == []
    assert refused(visits, is_for_admins, 403, 404, *also) == []
    assert leaks(visits, ["secret-flavor"]) == {}  # The totals of their own cohort have it.


def is_action(visit):
    return visit.request.startswith("POST") and visit.route.endswith("actions/")


def check_viewer(visits):
    assert refused(visits, is_action, 403) == []
    assert refused(visits, is_for_admins, 403, 404) == []
    assert not {"secret-user", "secret-group"} & set().union(*(visit.markers for visit in visits))
