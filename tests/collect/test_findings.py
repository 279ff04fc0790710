"""A finding's life over polls, who sees it, and silencing it."""

import re

import pytest

from dashboard.models import Finding
from tests.collect.test_poll import rows_written
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.crawl import crawl
from tests.support.dumps import load, minute, rows, workload
from tests.support.fake_cluster import refuse
from tests.support.findings import changed
from tests.support.pages import text, tree_rows
from tests.support.rule_cases import FAIR, FLAVOR, MAIN, RECLAIMS, checked_by, cq, namespace

BROKEN = cq("cq", b.quota(1, flavor="defualt"), b.quota(1, b.GPU))


def one(client, rule="flavor-missing", **query):
    (found,) = rows(client, "findings", rule=rule, **query)
    return found


def act(client, finding, action="silence", **body):
    return client.post(f"{finding['url']}actions/", {"action": action, **body}, "application/json")


def at(number):
    return f"{minute(number):%FT%TZ}"


def test_a_finding_is_first_seen_resolved_and_comes_back_as_itself(viewer):
    load(FLAVOR, BROKEN, at=minute(0))
    first = one(viewer)
    load(FLAVOR, cq("cq", b.quota(1, b.GPU), b.quota(1, flavor="defualt")), at=minute(1))
    moved = one(viewer)
    load(FLAVOR, cq(), at=minute(2))
    assert rows(viewer, "findings") == []
    resolved = one(viewer, status="resolved")
    load(FLAVOR, BROKEN, at=minute(3))

    assert first | {"url": ""} == {
        **dict.fromkeys(["namespace", "reopened_at", "resolved_at"]),
        **dict.fromkeys(["silenced_at", "silenced_by", "silence_reason"]),
        "url": "",
        "cluster": "prod",
        "scheduler": "kueue",
        "rule": "flavor-missing",
        "severity": "error",
        "kind": "ClusterQueue",
        "name": "cq",
        "object_url": "http://testserver/api/v1/cluster-queues/prod/kueue/cq/",
        "field": "spec.resourceGroups[0].flavors[0].name",
        "message": "Without the ResourceFlavor defualt, the queue admits no job at all. "
        "Did you mean default?",
        "fix": "Correct the name, or create the ResourceFlavor.",
        "status": "open",
        "first_seen_at": at(0),
    }
    assert moved == first | {"field": "spec.resourceGroups[1].flavors[0].name"}
    assert resolved == moved | {"status": "resolved", "resolved_at": at(2)}
    assert one(viewer) == first | {"reopened_at": at(3)}


def test_a_missing_reference_counts_once_two_polls_agree(fake, viewer):
    fake.settle()
    fake.put(cq("passing", b.quota(1, flavor="late")), cq("lasting", b.quota(1, flavor="never")))
    seen_at = fake.poll().polled_at
    assert rows(viewer, "findings", rule="flavor-missing") == []

    fake.put(b.flavor("late"))
    fake.poll()

    found = Finding.objects.get(rule="flavor-missing")
    assert (one(viewer)["name"], found.first_seen_at) == ("lasting", seen_at)
    assert one(viewer, "local-queue-missing")["name"] == "secret-nowhere"


def test_what_kueue_itself_reports_counts_at_once(fake, viewer):
    status = {"conditions": [b.condition("Active", False, "FlavorNotFound")]}
    fake.put(changed(BROKEN, status=status))

    fake.poll()

    assert one(viewer)["name"] == "cq"


def test_a_kind_that_cannot_be_read_neither_makes_findings_nor_resolves_them(fake, viewer):
    fake.put(BROKEN)
    fake.settle()
    before = rows(viewer, "findings")
    fake.faults["resourceflavors"] = refuse(403)
    fake.put(cq("new", b.quota(1, flavor="unseen")))

    fake.settle()

    assert rows(viewer, "findings") == before
    assert "these rules are not run" in text(viewer.get("/findings/"))


def test_a_broken_queue_has_a_finding_though_what_breaks_it_cannot_be_read(fake, viewer):
    status = {"conditions": [b.condition("Active", False, "AdmissionCheckNotFound", "No budget")]}
    fake.faults["admissionchecks"] = refuse(403)
    fake.put(changed(checked_by("budget"), status=status))

    fake.settle()

    assert "Kueue says: No budget" in one(viewer, "cluster-queue-inactive")["message"]


def test_labels_that_can_no_longer_be_read_are_not_judged(fake, viewer):
    fake.put(namespace("ours"))
    fake.settle()
    fake.faults["namespaces"] = refuse(403)
    selective = cq("research", namespaceSelector={"matchLabels": {"team": "ml"}})
    fake.put(namespace("ours", team="ml"), selective)

    fake.settle()

    assert rows(viewer, "findings", rule="namespace-not-selected") == []
    assert "namespace-not-selected" in text(viewer.get("/findings/"))


def test_losing_volcanos_config_map_changes_no_finding(volcano, viewer):
    queues = [v.queue("top"), v.queue("leaf", "top", deserved={"cpu": "1"})]
    volcano.put(v.config_map("proportion"), *queues, v.pod_group("fine", "top", "Pending"))
    volcano.settle()
    before = one(viewer, "field-ignored", name="leaf")
    volcano.faults["configmaps"] = refuse(403)

    volcano.settle()

    assert one(viewer, "field-ignored", name="leaf") == before
    assert rows(viewer, "findings", rule="podgroup-in-parent-queue") == []


def test_a_change_of_counts_alone_writes_no_finding(fake):
    fake.put(BROKEN)
    fake.settle()
    fake.put(changed(BROKEN, status=BROKEN["status"] | {"pendingWorkloads": 3}), b.workload("new"))

    with rows_written() as tables:
        fake.poll()

    assert "dashboard_queue" in tables
    assert "dashboard_finding" not in tables


def test_a_change_of_labels_or_of_work_alone_is_noticed(fake, viewer):
    ours = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ours", "labels": {}}}
    selective = cq("research", namespaceSelector={"matchLabels": {"team": "ml"}})
    fake.put(ours, selective, b.workload("odd", requests={"example.com/fpga": "1"}))
    fake.settle()
    rules = {"namespace-not-selected", "resource-not-covered"}
    assert rules <= {each["rule"] for each in rows(viewer, "findings")}

    fake.put(changed(ours, metadata={"labels": {"team": "ml"}}))
    fake.poll()
    assert one(viewer, "namespace-not-selected", status="resolved")
    fake.store.delete(fake.store.get("Workload", "ours", "job-odd"))
    fake.poll()

    assert {each["rule"] for each in rows(viewer, "findings", status="resolved")} == rules


class TestSilencing:
    @pytest.fixture
    def finding(self, admin):
        load(FLAVOR, BROKEN, MAIN)
        return one(admin)

    def test_it_leaves_the_list_and_the_badges_until_the_silence_ends(self, admin, member, finding):
        assert [row.mark.sizes for row in tree_rows(admin.get("/")) if row.mark] == [{"error": 1}]
        assert "1 error in the configuration" in text(admin.get("/"))

        silenced = act(admin, finding, reason="Nodes come on <b>Monday</b>").json()

        assert silenced == one(admin, status="silenced")
        assert (silenced["status"], silenced["silenced_by"]) == ("silenced", "the-admin")
        assert one(member, status="silenced")["silence_reason"] is None
        assert rows(admin, "findings") == []
        assert not any(row.mark for row in tree_rows(admin.get("/")))
        assert "on <b>Monday</b>" in text(admin.get("/findings/?status=silenced"))
        assert "1 silenced" in text(admin.get("/cluster-queues/prod/kueue/cq/"))
        assert act(admin, finding, "unsilence").json() == finding

    def test_it_outlasts_a_recurrence_but_not_a_worse_severity(self, admin):
        def load_with(amount):
            load(FLAVOR, cq("cq", b.quota(amount, "memory")))
            return [each["status"] for each in rows(admin, "findings", status=["open", "silenced"])]

        load_with("64")
        act(admin, one(admin, "implausible-unit"), reason="It is meant")

        assert [load_with(each) for each in ("1Gi", "65", "65m")] == [[], ["silenced"], ["open"]]

    def test_it_ends_when_an_error_comes_back(self, admin, finding):
        act(admin, finding, reason="Nodes come on Monday")

        load(FLAVOR, cq(), MAIN)
        load(FLAVOR, BROKEN, MAIN)

        assert one(admin)["silence_reason"] is None

    def test_only_an_admin_may_and_only_with_a_reason(
        self, admin, viewer, member, outsider, finding
    ):
        page = finding["url"].replace("/api/v1", "") + "actions/"

        for client, code in ((viewer, 403), (member, 403), (outsider, 404), (admin, 400)):
            assert act(client, finding, reason=" ").status_code == code
            assert client.post(page, {"action": "silence", "reason": " "}).status_code == code
        assert act(admin, finding, "pause", reason="x").status_code == 400
        assert act(admin, finding, reason="x", dry_run=True).json() == one(admin) == finding

        done = admin.post(page, {"action": "silence", "reason": "Known"}, follow=True)

        assert re.search("Silenced ?By the-admin .*Known.*End the silence", text(done))


def test_a_member_sees_their_own_findings_without_other_teams_names(admin, member):
    load(
        b.flavor("secret-default"),
        b.flavor("secret-unused"),
        cq("research", b.quota(1, flavor="secretdefault"), namespaceSelector=None),
        cq("secret-queue", b.quota("1Gi", b.GPU, "secret-default")),
        b.local_queue("ours", "main", "research"),
        b.local_queue("ours", "lost", "secretqueue"),
        b.local_queue("secret-space", "secret-guest", "research"),
        b.workload("secret-job", "secret-space", "secret-nowhere"),
    )

    seen, every = rows(member, "findings"), rows(admin, "findings")
    pages = " ".join(answer.text for answer in crawl(member, "/findings/").values())

    assert [each["name"] for each in seen] == ["lost", "research", "research"]
    assert "secret-" not in f"{seen} {pages}"
    assert all("secret-" in str(each) for each in every)
    assert sorted(member.get(each["url"]).status_code for each in every) == [200] * 3 + [404] * 3
    assert rows(member, "findings", search="secret-guest") == []


def test_the_list_filters_and_sorts_by_its_fields(viewer):
    load(FLAVOR, b.flavor("spot"), BROKEN, cq("a", fairSharing={"weight": 2}))
    every = rows(viewer, "findings", page_size=1)

    assert [each["severity"] for each in every] == ["error", "warning", "info"]
    assert rows(viewer, "findings", ordering="-severity", page_size=1) == every[::-1]
    for field in ("rule", "severity", "name", "field", "message"):
        assert rows(viewer, "findings", **{field: every[0][field]}) == every[:1]
    assert rows(viewer, "findings", search="weight is SET") == every[1:2]
    assert viewer.get("/api/v1/findings/?severity=bad").status_code == 400
    assert viewer.get("/findings/?status=bad").status_code == 400


def test_a_stray_pod_group_and_its_queue_have_badges_and_are_linked(viewer):
    load(*v.two_teams(), v.pod_group("stray", "science", "Pending"))

    group, queue = rows(viewer, "findings", rule="podgroup-in-parent-queue")

    assert workload("stray").uid in group["object_url"]
    for page in (group["object_url"], queue["object_url"], "/clusters/"):
        assert re.search("[12] error", text(viewer.get(page.replace("/api/v1", ""))))
    assert "cluster_queue=science" in viewer.get("/findings/").text


def test_a_member_is_told_that_anothers_fault_stops_everything(member):
    queues = [
        v.config_map(),
        v.queue("root"),
        v.queue("mine"),
        v.queue("top"),
        v.queue("leaf", "top"),
    ]
    load(*queues, v.pod_group("own", "mine", "Pending"))
    assert "outside your queues" not in text(member.get("/findings/"))
    stray = changed(v.pod_group("secret", "top", "Pending"), metadata={"namespace": "secret"})

    load(*queues, v.pod_group("own", "mine", "Pending"), stray)

    page = member.get("/findings/")
    assert "an error outside your queues can stop Volcano" in text(page)
    assert "secret" not in page.text


def test_a_queue_shows_the_errors_above_it(viewer):
    load(FLAVOR, b.cohort("a", parent="b"), b.cohort("b", parent="a"), cq(cohort="a"), MAIN)

    page = text(viewer.get("/local-queues/prod/kueue/ours/main/"))

    assert re.search("Errors above it.*Cohorts form a cycle", page)


class TestFlavors:
    def test_it_lists_who_uses_it_with_their_quota_and_allocation(self, viewer):
        running = b.workload("w", requests={"cpu": "5"}, admitted_in="cq")
        load(FLAVOR, b.cohort("pool", b.quota(2)), cq(cohort="pool"), running)

        (flavor,) = rows(viewer, "flavors")

        assert (flavor["used_by"], flavor["used_by_cohorts"]) == (["cq"], ["pool"])
        assert [(each["level"], each["quotas"]) for each in flavor["users"]] == [
            ("cluster-queue", [{"resource": "cpu", "nominal": 4, "allocated": 5}]),
            ("cohort", [{"resource": "cpu", "nominal": 2, "allocated": 5}]),
        ]
        page = text(viewer.get("/flavors/prod/kueue/default/"))
        assert "2 cores of its own 5 cores by its members" in page
        assert flavor["if_deleted"] in page

    @pytest.mark.parametrize(
        ("others", "said"),
        [
            ([cq()], "would stay Terminating until it is taken out of 1 cluster queue"),
            ([b.cohort("pool", b.quota(2))], "go at once.*1 cohort sets"),
            ([cq("cq", b.quota(1, flavor="x")), b.workload("w", admitted_in="cq")], "once.*run on"),
            ([], "go at once.*No queue or job would notice"),
        ],
    )
    def test_it_says_what_deleting_it_would_do(self, viewer, others, said):
        load(FLAVOR, *others)

        assert re.search(said, rows(viewer, "flavors")[0]["if_deleted"])


class TestShares:
    URL = "/cohorts/prod/kueue/pool/"

    def load(self, status):
        """Of the pool's 10 cpu, `big` borrows 6 at weight 3, and `small` 3 at weight 1."""
        held = {"big": 6, "small": 3, "idle": 0, "stuck": 0}
        waits = {"big": "2", "small": "2", "stuck": "99"}
        load(
            FLAVOR,
            b.cohort("pool", b.quota(10)),
            *(
                cq(
                    name,
                    b.quota(0),
                    cohort="pool",
                    status=status,
                    preemption=RECLAIMS,
                    fairSharing={"weight": 3 if name == "big" else 1},
                )
                for name in held
            ),
            *(b.local_queue("ours" if name == "small" else name, name, name) for name in held),
            *(
                b.workload(n, n, n, {"cpu": size}, admitted_in=n)
                for n, size in held.items()
                if size
            ),
            *(
                b.workload(f"next-{n}", "ours" if n == "small" else n, n, {"cpu": size})
                for n, size in waits.items()
            ),
        )

    def test_the_lowest_that_waits_gains_and_the_highest_loses(self, viewer, member):
        self.load(FAIR)

        found, own = (each.get(f"/api/v1{self.URL}shares/").json() for each in (viewer, member))

        names = ("name", "weight", "share", "borrowed_part", "gains_next", "loses_next")
        assert [tuple(map(each.get, names)) for each in found["members"]] == [
            ("idle", 1, 0, None, False, False),
            ("stuck", 1, 0, None, False, False),
            ("big", 3, 200, 0.6, True, False),
            ("small", 1, 300, 0.3, False, True),
        ]
        assert own == found | {"members": found["members"][3:], "hidden": 3}
        assert "3 200 cpu 60% of what the cohort could give Next to gain" in text(
            viewer.get(self.URL)
        )

    def test_of_many_members_the_page_has_the_ends_and_the_next_to_gain(self, viewer, monkeypatch):
        monkeypatch.setattr("dashboard.queries.queues.fair_shares._AT_EACH_END", 1)
        self.load(FAIR)

        some, every = viewer.get(self.URL), viewer.get(self.URL, {"shares": "all"})

        assert [each.queue.name for each in some.context["sharers"]] == ["idle", "big", "small"]
        assert "These are 3 of 4 members" in text(some)
        assert "Show all" not in text(every)

    @pytest.mark.parametrize("step", [1, -1])
    def test_it_is_unknown_while_a_queue_of_another_tree_disagrees(self, viewer, step):
        own, other = [FAIR, {"conditions": [b.condition("Active")]}][::step]
        load(FLAVOR, cq("a", cohort="pool", status=own), cq("b", cohort="far", status=other))

        assert viewer.get(f"/api/v1{self.URL}shares/").json()["fair_sharing"] is None

    def test_while_it_is_off_there_are_only_weights(self, viewer):
        self.load({"conditions": [b.condition("Active")]})

        found = viewer.get(f"/api/v1{self.URL}shares/").json()

        assert found["fair_sharing"] is False
        assert {(each["share"], each["loses_next"]) for each in found["members"]} == {(None, False)}
        assert "While it is off, weights do nothing" in text(viewer.get(self.URL))
