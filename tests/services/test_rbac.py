"""Tests rights from Kubernetes RBAC, as a real kube-apiserver decides them."""

import time
import uuid
from functools import partial
from types import SimpleNamespace

import pytest
import urllib3
from django.contrib.auth.models import User
from django.test import Client

from dashboard.accounts import tokens, users
from dashboard.actions import running, timers
from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from dashboard.doctor.clusters import check_cluster
from dashboard.domain.records import SupportRecord
from dashboard.kube import discovery
from dashboard.kube.threads import in_thread
from dashboard.models import (
    AccessChange,
    AuditEntry,
    Cluster,
    Grant,
    KindState,
    SupportObject,
    Workload,
)
from dashboard.queries import rbac
from tests.support import builders as b
from tests.support import proxy, servers
from tests.support import volcano as v
from tests.support.acting import act, in_hours, pass_hours
from tests.support.chart import Release
from tests.support.dumps import rows
from tests.support.organisation import objects_of_both_teams
from tests.support.prices import stored_price
from tests.support.processes import Installation, until
from tests.support.proxy import through_proxy
from tests.support.rbac import Binding, rule
from tests.support.route_walk import (
    check_member,
    check_outsider,
    check_viewer,
    is_action,
    markers_in,
    of_each_scheduler,
    of_each_team,
    walk,
)

pytestmark = pytest.mark.services

WORKLOADS, POD_GROUPS = "workloads.kueue.x-k8s.io", "podgroups.scheduling.volcano.sh"
CLUSTER_QUEUES, LOCAL_QUEUES = "clusterqueues.kueue.x-k8s.io", "localqueues.kueue.x-k8s.io"
QUEUES = "queues.scheduling.volcano.sh"
RESEARCH = "/api/v1/cluster-queues/prod/kueue/research/"
MAIN = "/api/v1/local-queues/prod/kueue/ours/main/"
MODELS = "/api/v1/cluster-queues/prod/volcano/models/"
CPU = {"flavor": "default", "resource": "cpu"}
CHART_VALUES = {
    "actions": {"enabled": True},
    "userRbac": {"enabled": True},
    "trustedProxies": ["127.0.0.1"],
    "proxySignIn": {"userHeader": "X-Forwarded-User", "from": [{"podSelector": {}}]},
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Install both schedulers' objects, and the chart, whose service account Queuedeck uses."""
    with servers.control_plane(tmp_path_factory.mktemp("plane")) as plane:
        for scheduler in ("kueue", "volcano"):
            plane.install(scheduler)
        objects = [
            found for found in objects_of_both_teams() if found["kind"] not in ("Job", "Pod")
        ]
        plane.create_namespaces("volcano-system")
        plane.create(*sorted(objects, key=lambda found: found["kind"] != "Namespace"))
        release = Release(plane, "queuedeck")
        release.install(CHART_VALUES)
        plane.own = plane.kubeconfig("chart", {"token": release.token()}, ["prod"])
        yield plane


def take_rights_from_rbac(settings, monkeypatch):
    """Switch it on, with nothing remembered. Return a function that lets seconds pass."""
    settings.RBAC = {"": "true"}
    settings.RBAC_USERNAME_PREFIX = settings.RBAC_GROUPS_PREFIX = {"": "oidc:"}
    for name in ("_answers", "_connections", "_failures"):
        monkeypatch.setattr(rbac, name, {})
    passed = []
    clock = SimpleNamespace(monotonic=lambda: sum(passed))
    monkeypatch.setattr(rbac, "time", clock)

    def pass_seconds(seconds):
        until(lambda: all(not one.renewal or one.renewal.done() for one in rbac._answers.values()))
        passed.append(seconds)

    return pass_seconds


@pytest.fixture
def pass_seconds(plane, settings, monkeypatch, db):
    settings.KUBECONFIG, settings.SERVED_CONTEXTS = str(plane.own), ["prod"]
    settings.ALLOW_ACTIONS = True
    proxy.trust_proxy(settings)
    monkeypatch.setattr(running, "CONTROLLER_SECONDS", 0)
    for _ in range(2):  # A finding counts once two polls agree.
        tick()
    yield take_rights_from_rbac(settings, monkeypatch)
    for queue in objects_of_both_teams():
        if queue["kind"] in ("ClusterQueue", "LocalQueue"):
            plane.call("PATCH", plane.path(queue), {"spec": queue["spec"]})


@pytest.fixture
def person(plane, pass_seconds):
    """Return a user of the proxy whom no earlier test has bound to anything."""
    return Person(plane)


class Person:
    def __init__(self, plane):
        self.plane, self.name = plane, f"user-{uuid.uuid4().hex[:8]}"
        self.client = through_proxy(self.name, f"team-of-{self.name}")

    def may(self, *rules, namespace=""):
        return Binding(self.plane, f"User oidc:{self.name}", *rules, namespace=namespace)

    def joins(self, namespace="ours"):
        return self.may(rule("list", WORKLOADS), namespace=namespace)

    @property
    def namespaces(self):
        return {row["namespace"] for row in rows(self.client, "workloads")}


def tick():
    cluster = cluster_for(PollTarget("prod", "prod"))
    assert poll(cluster)
    timers.run_due_actions(cluster)


def url_of(job):
    return f"/api/v1/workloads/prod/{Workload.objects.get(job_name=job, scheduler='kueue').uid}/"


def stop_policy(plane):
    return plane.call("GET", plane.path(b.cluster_queue("research")))["spec"]["stopPolicy"]


def check_member_who_may_patch_all(visits):
    check_member(visits)
    assert any(is_action(visit) and visit.status == 200 for visit in visits)


def check_member_who_may_not_act(visits):
    check_member(visits)
    assert {visit.status for visit in visits if is_action(visit)} <= {403, 404}


PATCH_ALL = [rule("patch", kind) for kind in (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS, QUEUES)]
CAST = {
    "outsider": ([], [rule("get", WORKLOADS), *PATCH_ALL], check_outsider),
    "member": ([rule("list", WORKLOADS)], [], check_member_who_may_not_act),
    "member who may patch all": (
        [rule("list", POD_GROUPS)],
        PATCH_ALL,
        check_member_who_may_patch_all,
    ),
    "viewer": ([], [rule("list", WORKLOADS)], check_viewer),
}


@pytest.mark.parametrize("who", CAST)
def test_every_route_keeps_to_what_rbac_allows(plane, person, admin, who):
    in_ours, everywhere, check = CAST[who]
    for rules, namespace in ((in_ours, "ours"), (everywhere, "")):
        if rules:
            person.may(*rules, namespace=namespace)
    guest = "/api/v1/local-queues/prod/kueue/secret-space/secret-guest/"
    for url, reason in ((RESEARCH, "upgrade"), (guest, "secret-reason")):
        assert act(admin, url, "pause", reason=reason, until=in_hours(1)).status_code == 200
    tokens.create_token("test", User.objects.create(username="secret-user"), "secret-token", 1)
    users.add_grant("test", User.objects.get(username="secret-user"), Grant(role="viewer"))
    stored_price("cpu", "0.04")
    person.client.get("/")
    before = len(plane.patches_by("queuedeck")), AccessChange.objects.count()

    visits = list(walk(person.client, of_each_team if "member" in who else of_each_scheduler))

    check(visits)
    assert [visit.request for visit in visits if visit.status >= 500] == []
    assert AccessChange.objects.count() == before[1]
    sent = plane.patches_by("queuedeck")[before[0] :]
    assert bool(sent) == (who == "member who may patch all")
    assert markers_in(" ".join(sent)) == set()


def test_a_group_counts_only_with_the_api_servers_prefix(plane, person):
    group = f"team-of-{person.name}"
    Binding(plane, f"Group {group}", rule("list", WORKLOADS))
    Binding(plane, f"User {person.name}", rule("list", WORKLOADS))
    binding = Binding(plane, f"Group oidc:{group}", rule("list", WORKLOADS), namespace="ours")

    assert person.namespaces == {"ours"}
    page = person.client.get("/account/").text
    assert f"RoleBinding &quot;{binding.name}/ours&quot;" in page
    assert f"oidc:{person.name}" in page


def test_nobody_becomes_one_of_kubernetes_own_groups(pass_seconds, settings):
    settings.RBAC_USERNAME_PREFIX = settings.RBAC_GROUPS_PREFIX = {}

    for client in (
        through_proxy("someone", "system:masters"),
        through_proxy("system:serviceaccount:queuedeck:queuedeck"),
    ):
        assert rows(client, "workloads") == []


def test_a_local_user_gets_nothing_from_a_binding_of_their_name(plane, pass_seconds, client):
    Binding(plane, "User oidc:local-namesake", rule("list", WORKLOADS))
    client.force_login(User.objects.create(username="local-namesake"))

    assert rows(client, "workloads") == []


def test_a_cluster_admin_does_not_manage_access_or_silence_findings(person):
    person.may(rule("*", "*.*"))

    finding = rows(person.client, "findings")[0]["url"]

    assert person.client.get("/access/").status_code == 403
    assert act(person.client, finding, "silence").status_code == 403


def test_rbac_adds_to_a_grant_and_only_the_grant_lets_a_member_deactivate(person):
    person.joins("secret-space")
    person.client.get("/")
    user = User.objects.get(username=person.name)
    users.add_grant("test", user, Grant(role="member", namespaces=["ours"]))

    own, other = (
        act(person.client, url_of(job), "deactivate", dry_run=True)
        for job in ("waiting", "secret-waiting")
    )

    assert person.namespaces == {"ours", "secret-space"}
    assert (own.status_code, other.status_code) == (200, 403)
    assert f"oidc:{person.name} lacks patch on {WORKLOADS} named" in other.json()["detail"]


def test_a_token_has_its_users_rights(person):
    person.joins()
    person.client.get("/")
    secret = tokens.create_token("test", User.objects.get(username=person.name), "own", 1)

    script = Client(headers={"Authorization": f"Bearer {secret}"})

    assert {row["namespace"] for row in rows(script, "workloads")} == {"ours"}


def test_a_right_comes_and_goes_with_its_binding(person, pass_seconds):
    assert person.namespaces == set()
    binding = person.joins()
    pass_seconds(46)
    tag = person.client.get("/")["ETag"]
    assert person.namespaces == {"ours"}

    binding.remove()
    pass_seconds(46)

    assert person.namespaces == set()
    refresh = person.client.get("/", headers={"HX-Request": "true", "If-None-Match": tag})
    assert refresh["HX-Refresh"] == "true"


def test_a_namespace_that_is_made_again_shows_nothing_of_the_earlier_one(
    plane, person, admin, pass_seconds
):
    def objects(team):
        queue = b.local_queue("lab", team, "research")
        return [b.namespace("lab"), queue, b.workload(team, "lab", team)]

    def jobs(client):
        return sorted(row["job"]["name"] for row in rows(client, "workloads", namespace="lab"))

    plane.create(*objects("secret-team"))
    tick()
    earlier = Person(plane)
    binding = earlier.joins("lab")
    assert jobs(earlier.client) == ["secret-team"]
    # No namespace controller runs, so this does its work.
    binding.remove()
    for old in reversed(objects("secret-team")):
        plane.call("DELETE", plane.path(old))
    plane.call("PUT", "/api/v1/namespaces/lab/finalize", b.namespace("lab") | {"spec": {}})
    until(lambda: plane.create(*objects("vision")) is None)
    person.joins("lab")
    pass_seconds(16)
    assert jobs(person.client) == []  # No poll has seen the new namespace yet.

    tick()

    assert jobs(earlier.client) == []
    pass_seconds(46)
    assert (jobs(person.client), jobs(admin)) == (["vision"], ["secret-team", "vision"])
    time.sleep(2)  # A report ends at the last poll, and counts whole seconds.
    tick()
    assert "so this report begins then" in person.client.get("/reports/usage/").text


def test_a_right_on_one_queue_allows_actions_on_that_queue(plane, person, admin):
    person.joins()
    person.may(rule("patch", CLUSTER_QUEUES, "research"))

    answer = act(person.client, RESEARCH, "pause")

    assert (answer.status_code, stop_policy(plane)) == (200, "Hold")
    assert rows(admin, "audit")[0]["kubernetes_user"] == f"oidc:{person.name}"
    assert act(person.client, MAIN, "pause").status_code == 403
    assert (
        f"that take patch on {CLUSTER_QUEUES} named research<"
        in person.client.get("/account/").text
    )
    pages = (person.client.get(url.removeprefix("/api/v1")).text for url in (RESEARCH, MAIN))
    assert ["action=maintenance" in page for page in pages] == [True, False]
    assert act(person.client, answer.json()["audit"]["url"], "undo").status_code == 200
    assert stop_policy(plane) == "None"


def test_a_members_drain_counts_other_teams_workloads_and_the_audit_names_them(person, admin):
    person.joins()
    person.may(rule("patch", CLUSTER_QUEUES, "research"))
    expected = act(person.client, RESEARCH, "drain", dry_run=True).json()["expected"]
    seen_earlier = expected.rpartition(".")[0]  # It lacks the last workload, which is hidden.

    refused = act(person.client, RESEARCH, "drain", confirm="research", expected=seen_earlier)
    done = act(person.client, RESEARCH, "drain", confirm="research", expected=expected).json()

    assert "also evict 1 workload of other teams" in refused.json()["detail"]
    assert (done["audit"]["evicted"], done["audit"]["evicted_others"]) == (["ours/job-running"], 1)
    assert "secret-space/job-secret-beside" in admin.get(done["audit"]["url"]).json()["evicted"]


def test_each_request_of_an_action_takes_its_own_right(plane, person):
    person.may(rule("list", WORKLOADS))
    person.may(rule("patch", CLUSTER_QUEUES, "research"), rule("patch", QUEUES))
    person.may(rule("patch", WORKLOADS), namespace="ours")
    sent = len(plane.patches_by("queuedeck"))

    answers = {
        "named secret-queue": act(
            person.client, RESEARCH, "move", to="secret-queue", amount="1", **CPU
        ),
        f"{CLUSTER_QUEUES} named secret-apart": act(
            person.client, RESEARCH, "maintenance", queues=["secret-apart"], until=in_hours(1)
        ),
        f"{LOCAL_QUEUES} named main in the namespace ours": act(person.client, RESEARCH, "close"),
        "patch on jobs.batch named waiting": act(
            person.client, url_of("waiting"), "set-priority", priority_class="high"
        ),
        "create on commands.bus.volcano.sh in the namespace default": act(
            person.client, MODELS, "close"
        ),
    }

    assert {
        right: (answer.status_code, right in answer.text) for right, answer in answers.items()
    } == (dict.fromkeys(answers, (403, True)))
    assert (len(plane.patches_by("queuedeck")), AuditEntry.objects.count()) == (sent, 0)


def test_to_undo_or_cancel_takes_the_right_that_the_action_took(plane, person, admin):
    person.may(rule("list", WORKLOADS), rule("patch", LOCAL_QUEUES))
    entry = act(admin, RESEARCH, "pause", until=in_hours(1)).json()["audit"]["url"]

    assert [act(person.client, entry, name).status_code for name in ("undo", "cancel")] == [403] * 2


def test_the_right_is_asked_for_again_as_the_request_is_sent(plane, person):
    person.joins()
    binding = person.may(rule("patch", CLUSTER_QUEUES))
    assert act(person.client, RESEARCH, "pause", dry_run=True).status_code == 200
    binding.remove()

    assert (act(person.client, RESEARCH, "pause").status_code, stop_policy(plane)) == (403, "None")


def test_it_is_asked_for_again_to_cancel_an_undo(person, admin):
    person.joins()
    binding = person.may(rule("patch", CLUSTER_QUEUES))
    entry = act(admin, RESEARCH, "pause", until=in_hours(1)).json()["audit"]["url"]
    assert act(person.client, entry, "undo", dry_run=True).status_code == 200
    binding.remove()

    assert act(person.client, entry, "cancel").status_code == 403


def test_a_window_is_cancelled_once_its_author_has_lost_the_right(person, pass_seconds):
    person.joins()
    binding = person.may(rule("patch", CLUSTER_QUEUES))
    act(person.client, RESEARCH, "maintenance", starts_at=in_hours(1), until=in_hours(3))
    binding.remove()
    pass_seconds(26)

    tick()

    assert AuditEntry.objects.get(what="maintenance").outcome == "cancelled"


@pytest.mark.parametrize("keeps_right", [True, False])
def test_a_window_begins_only_if_its_author_may_still_pause(plane, person, keeps_right):
    person.joins()
    binding = person.may(rule("patch", CLUSTER_QUEUES))
    window = {"starts_at": in_hours(1), "until": in_hours(3)}
    assert act(person.client, RESEARCH, "maintenance", **window).status_code == 202
    tick()
    if not keeps_right:
        binding.remove()

    pass_hours(2)
    tick()

    assert stop_policy(plane) == ("Hold" if keeps_right else "None")


def test_a_timed_change_comes_back_though_its_author_has_lost_the_right(plane, person):
    person.joins()
    binding = person.may(rule("patch", CLUSTER_QUEUES))
    assert act(person.client, RESEARCH, "pause", until=in_hours(1)).status_code == 200
    binding.remove()

    pass_hours(2)
    tick()

    assert stop_policy(plane) == "None"


def test_a_member_who_may_patch_is_shown_no_queue_of_another_team(person):
    person.joins()
    person.may(
        *PATCH_ALL,
        rule("patch", "cohorts.kueue.x-k8s.io"),
        rule("create", "commands.bus.volcano.sh"),
    )
    science, root = "/api/v1/cohorts/prod/volcano/science/", "/api/v1/cohorts/prod/kueue/root/"
    gpus = {"resource": v.GPU}
    asked = [
        *((url, "close", {}) for url in (RESEARCH, MODELS, science)),
        *((url, "pause", {}) for url in (RESEARCH, MODELS, science)),
        *((url, "maintenance", {"queues": ["secre"]}) for url in (RESEARCH, MAIN, science, root)),
        *((url, "maintenance", {}) for url in (science, root)),
        (RESEARCH, "drain", {}),
        (RESEARCH, "set-quota", CPU | {"nominal": "0"}),
        (RESEARCH, "move", CPU | {"to": "secre", "amount": "1"}),
        (MODELS, "set-quota", gpus | {"deserved": "8"}),
        (science, "set-quota", gpus | {"deserved": "1", "capability": "2"}),
        (MODELS, "move", gpus | {"to": "secre", "amount": "1"}),
    ]
    seen, statuses = {}, set()

    for url, action, fields in asked:
        page = f"{url.removeprefix('/api/v1')}actions/"
        for answer in (
            act(person.client, url, action, dry_run=True, **fields),
            person.client.get(page, {"action": action, "preview": "", **fields}),
        ):
            statuses.add(answer.status_code)
            if markers := markers_in(answer.text) - {"secret-flavor"}:
                seen[url, action] = markers

    assert (seen, statuses >= {200, 400, 403}, max(statuses) < 500) == ({}, True, True)


@pytest.mark.parametrize("fault", ["no right to review", "another cluster"])
def test_a_review_that_fails_gives_no_rights(plane, person, pass_seconds, settings, fault):
    person.may(rule("*", "*.*"))
    assert person.namespaces
    cluster = Cluster.objects.get()
    if fault == "another cluster":
        Cluster.objects.update(uid="another")
    else:
        settings.KUBECONFIG = str(plane.kubeconfig("reader", contexts=["prod"]))
    pass_seconds(46)

    answer = person.client.get("/api/v1/workloads/")

    assert (answer.json()["results"], "could not be asked" in answer["Warning"]) == ([], True)
    assert "could not be asked what RBAC allows you" in person.client.get("/").text
    assert act(person.client, RESEARCH, "pause").status_code == 404
    cluster.save()
    settings.KUBECONFIG = str(plane.own)
    pass_seconds(6)
    until(lambda: person.namespaces)


@pytest.mark.parametrize("may_list_bindings", [True, False])
def test_with_1000_namespaces_few_are_asked_about(
    plane, person, pass_seconds, settings, monkeypatch, may_list_bindings
):
    columns = {"cluster": Cluster.objects.get(), "scheduler": "kueue", "kind": "Namespace"}
    SupportObject.objects.bulk_create(
        SupportObject(**columns, name=name, record=SupportRecord(name))
        for name in (f"a-team-{number}" for number in range(1000))
    )
    if not may_list_bindings:
        reviewing = rule("create", "subjectaccessreviews.authorization.k8s.io")
        own = Binding(plane, "User the-reader", reviewing)
        settings.KUBECONFIG = str(plane.kubeconfig("reader", contexts=["prod"]))
    person.joins()
    asked, review = set(), discovery.review_access
    monkeypatch.setattr(
        discovery, "review_access", lambda *of: asked.add(of[2].namespace) or review(*of)
    )

    def after(seconds):
        """Return what the user then sees, and how many namespaces that has taken a review of."""
        asked.clear()
        pass_seconds(seconds)
        return until(lambda: person.namespaces), len(asked - {""})

    first, at_once, next_minute = after(0), after(0), after(60)
    person.joins("secret-space")
    later = after(60 if may_list_bindings else 301)

    assert first[1] == 1 + 20 if may_list_bindings else first[1] > 1000
    assert (at_once, next_minute) == (({"ours"}, 0), ({"ours"}, 1 + 20))
    assert later[0] == {"ours", "secret-space"}
    if not may_list_bindings:
        own.remove()


def test_while_namespaces_cannot_be_listed_rbac_opens_none(person):
    person.joins()
    cluster = Cluster.objects.get()
    for name in cluster.kinds:
        if name.endswith("/Namespace"):
            cluster.kinds[name] = KindState(was_read=True, is_forbidden=True)
    cluster.save()

    assert person.namespaces == set()


def test_doctor_tries_a_review(plane, pass_seconds, settings):
    def said():
        cluster = Cluster(name="prod", context="prod")
        checks = in_thread(partial(check_cluster, cluster, "prod")).result()
        return [(check.status, check.text) for check in checks if "RBAC" in check.text]

    granted, names = said()
    assert granted[0] == "ok"
    assert "as oidc:<X-Forwarded-User>, in the groups oidc:<group>" in names[1]

    Binding(plane, "User the-reader", rule("get", "*.*"), rule("list", "*.*"), rule("watch", "*.*"))
    settings.KUBECONFIG = str(plane.kubeconfig("reader", contexts=["prod"]))

    ((verdict, text),) = said()
    assert verdict == "limited"
    assert text.startswith("Missing: create on subjectaccessreviews.authorization.k8s.io.")


def test_on_a_running_server_a_removed_binding_takes_effect_within_a_minute(plane, tmp_path):
    environment = {"KUBECONFIG": plane.own, "QUEUEDECK_RBAC": "true", **proxy.ENVIRONMENT}
    binding = Binding(plane, "Group served", rule("list", WORKLOADS), namespace="ours")

    with Installation(tmp_path, **environment).serving() as site:

        def work(headers):
            answer = urllib3.request("GET", f"{site.url}/api/v1/workloads/", headers=headers)
            return answer.json().get("results")

        own = proxy.headers_of("someone", "served")
        until(lambda: work(own))
        # Some proxies let these spellings through, and WSGI would take them for the real ones.
        assert work({"X_Forwarded_User": "someone", "X-Forwarded-Groups": "served"}) is None
        assert work({"X-Forwarded-User": "other", "X_Forwarded_Groups": "served"}) == []
        binding.remove()
        time.sleep(rbac.RENEW_SECONDS)
        until(lambda: work(own) == [], 60 - rbac.RENEW_SECONDS)
