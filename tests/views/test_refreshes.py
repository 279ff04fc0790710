"""A refresh gets 304 only while the page that it has is still right."""

import time
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

from dashboard.accounts.users import set_role
from dashboard.collect.history.retention import tidy
from dashboard.models import Cluster, Finding, Grant
from dashboard.queries.routes import object_url
from tests.support import builders as b
from tests.support.acting import act, in_hours, pass_hours, tick
from tests.support.dumps import load, minute, workload
from tests.support.fake_cluster import refuse
from tests.support.pages import text
from tests.support.people import signed_in

QUEUE = "/cluster-queues/prod/kueue/research/"


def refresh(client, url, tag=""):
    return client.get(url, headers={"HX-Request": "true", "If-None-Match": tag})


class OpenPage:
    def __init__(self, client, url):
        self.client, self.url = client, url
        self.tag = client.get(url)["ETag"]

    def changed(self):
        answer = refresh(self.client, self.url, self.tag)
        self.tag, self.text = answer.get("ETag", ""), text(answer)
        return answer.status_code != 304


@pytest.mark.parametrize("cluster", ["fake", "volcano"])
def test_a_quiet_poll_leaves_no_body_to_send_but_moves_the_age(
    cluster, request, admin, django_assert_num_queries
):
    server = request.getfixturevalue(cluster)
    server.settle()
    first = admin.get("/")
    polled = server.poll()

    with django_assert_num_queries(4):  # The session, the user, the grants and the clusters.
        answer = refresh(admin, "/", first["ETag"])

    assert (answer.status_code, answer.content, answer.templates) == (304, b"", [])
    assert f'"{polled.pk}":{int(polled.polled_at.timestamp())}' in answer["Queuedeck-Times"]
    assert "no-store" in answer["Cache-Control"]
    assert admin.get("/", headers={"If-None-Match": first["ETag"]}).status_code == 200
    for url, tag in ("/?search=r", first["ETag"]), ("/", "*"), ("/", 'W/"1-1-é"'):
        assert refresh(admin, url, tag).status_code == 200


def test_each_kind_of_change_arrives_once(fake, admin, settings, monkeypatch):
    cluster = fake.settle()
    page, finding = OpenPage(admin, QUEUE), object_url(Finding.objects.earliest("pk"))
    clock = time.time
    long_ago = timezone.now() - timedelta(hours=1)
    changes = {
        "settings": lambda: setattr(settings, "ALLOW_ACTIONS", True),
        "workload": lambda: (fake.put(b.workload("new")), fake.settle()),
        "window": lambda: act(
            admin, f"/api/v1{QUEUE}", "maintenance", starts_at=in_hours(1), until=in_hours(2)
        ),
        "timer": lambda: (pass_hours(3), tick(fake)),  # Too late: only the audit trail changes.
        "silence": lambda: admin.post(f"{finding}actions/", {"action": "silence", "reason": "ok"}),
        "retention": lambda: tidy(cluster),
        "staleness": lambda: Cluster.objects.update(polled_at=long_ago),
        "recovery": fake.poll,
        "failure": lambda: (fake.faults.update({"GET": refuse(500)}), fake.poll()),
        "another cluster": lambda: load(*b.two_teams(), cluster="other"),
        "forgetting": lambda: Cluster.objects.filter(name="other").delete(),
        "release": lambda: monkeypatch.setattr("dashboard.views.refreshes._release", lambda: "99"),
        "the clock": lambda: monkeypatch.setattr(time, "time", lambda: clock() + 61),
    }
    for name, change in changes.items():
        change()
        assert (name, page.changed(), page.changed()) == (name, True, False)


def test_a_load_changes_only_the_pages_that_show_its_cluster(two_teams, admin):
    load(*b.two_teams(), cluster="other")
    pages = [OpenPage(admin, url) for url in (QUEUE, "/clusters/", "/?cluster=other")]

    load(*b.two_teams(), b.workload("new"), cluster="other")
    assert [page.changed() for page in pages] == [False, True, True]
    load(*b.two_teams(), at=minute(5))
    assert pages[0].changed()


def test_what_the_second_poll_confirms_arrives_though_it_writes_nothing(fake, admin):
    fake.settle()
    page = OpenPage(admin, "/")
    fake.put(b.workload("lost-too", "secret-space", "secret-nowhere"))
    fake.poll()

    assert page.changed()
    assert not page.tag
    fake.poll()
    assert (page.changed(), page.changed()) == (True, False)


def test_rights_never_cross_and_a_lost_one_counts_at_once(two_teams, viewer, member):
    page, user = OpenPage(viewer, "/workloads/"), User.objects.get(username="the-member")
    assert "secret" in refresh(viewer, page.url).text

    own = refresh(member, page.url, page.tag)
    assert (own.status_code, "secret" in own.text) == (200, False)

    group = Group.objects.create(name="guests")
    Grant.objects.create(group=group, role="member", namespaces=["secret-space"])
    user.groups.add(group)
    guest = OpenPage(member, page.url)
    assert "secret" in refresh(member, page.url).text
    user.groups.clear()
    assert (guest.changed(), "secret" in guest.text) == (True, False)

    set_role(User.objects.get(username="the-viewer"), "member", "", ["elsewhere"])
    assert (page.changed(), "secret" in page.text, "running" in page.text) == (True, False, False)
    user.grants.all().delete()
    assert refresh(member, page.url, guest.tag)["HX-Refresh"] == "true"


def test_equal_rights_share_a_rendering_that_has_nothing_of_its_user(two_teams, admin):
    other = signed_in("another-admin", "admin")
    finding, job = object_url(Finding.objects.earliest("pk")), object_url(workload("waiting"))
    lists = ("/", "/clusters/", "/search/", "/workloads/", "/flavors/", "/findings/", "/audit/")

    for url in (*lists, "/changes/", QUEUE, finding, job):
        first, second = refresh(admin, url), refresh(other, url)
        assert (url, second.templates, second.text) == (url, [], first.text)
        assert "the-admin" not in first.text

    load(*b.two_teams(), b.workload("newcomer"))
    assert "newcomer" in refresh(other, "/workloads/").text
