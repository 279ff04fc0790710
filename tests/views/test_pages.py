import re
from html import unescape

import pytest

from tests.support import builders as b
from tests.support.crawl import crawl
from tests.support.dumps import load, load_bytes, queue, recording, workload
from tests.support.pages import follow, text, tree


@pytest.mark.parametrize(
    "step",
    [
        "03-pending-reasons/01-every-reason",
        "09-cohort-cycle/02-cycle",
        "09-deletion/05-delete-local-queue",
    ],
)
def test_every_link_leads_somewhere(admin, step):
    load_bytes(recording(f"{step}.json"))

    answers = crawl(admin, most_alike=2)

    assert {
        url: answer.status_code for url, answer in answers.items() if answer.status_code != 200
    } == {}
    assert {url.split("/")[1] for url in answers} >= {
        "cluster-queues",
        "local-queues",
        "workloads",
        "flavors",
    }


def test_names_and_messages_stay_text(admin):
    evil = "<x-evil a='\">%{y}{{7}}"
    told = b.condition("QuotaReserved", False, evil, evil)
    made = b.workload(
        evil, evil, evil, {evil: "1"}, conditions=[told], priorityClassRef={"name": evil}
    )
    load(
        b.flavor(evil, nodeLabels={evil: evil}),
        b.cluster_queue(
            evil,
            b.quota(1, evil, evil),
            cohort=evil,
            status={"conditions": [b.condition("Active", False, evil, evil)]},
        ),
        b.local_queue(evil, evil, evil),
        made,
        cluster=evil,
    )

    answers = crawl(admin)
    charts = [
        admin.get(url, {"quota": f"{evil}:{evil}"}) for url in answers if url.endswith("charts/")
    ]

    assert {answer.status_code for answer in answers.values()} == {200}
    pages = {
        url: response for url, response in answers.items() if "html" in response["Content-Type"]
    }
    assert not [url for url, answer in pages.items() if "<x-evil" in answer.text]
    assert "&lt;x-evil" in answers["/"].text
    assert ["<x-evil" in chart.text for chart in charts] == [False] * 5


class TestCascade:
    def test_an_admin_starts_from_the_totals_and_unfolds_to_a_workload(self, admin, two_teams):
        home = admin.get("/")
        assert tree(home) == ["root", ".secret-cohort", "..secret-queue", ".research"]

        unfolded = follow(
            admin, follow(admin, follow(admin, home, "research"), "ours/main"), "secret-cohort"
        )

        assert tree(unfolded) == [
            "root",
            ".secret-cohort",
            ".research",
            "..ours/main",
            "...waiting",
            "...running",
            "..secret-space/secret-guest",
        ]

    def test_a_member_lands_on_their_own_waiting_work(self, member, two_teams):
        home = member.get("/")

        assert tree(home) == ["root", ".research", "..ours/main", "...waiting", "...running"]
        assert home.context["sections"][0].totals == (1, 0, 1)

    def test_many_queues_stay_folded_and_can_be_found(self, admin):
        load(*(b.cluster_queue(f"q{n:03}", cohort="all") for n in range(200)))

        home = admin.get("/")

        assert (len(tree(home)), tree(home)[-1]) == (52, ".Show 150 more")
        assert len(tree(follow(admin, home, "Show 150 more"))) == 201
        assert tree(admin.get("/?search=Q199")) == ["all", ".q199"]

    def test_a_long_line_is_cut_short_with_a_way_to_the_rest(self, member):
        load(
            b.cluster_queue("cq"),
            b.local_queue("ours", "main", "cq"),
            *(b.workload(f"w{n}", priority=n) for n in range(8)),
        )

        assert tree(member.get("/"))[2:] == [
            *(f"..w{n}" for n in (7, 6, 5, 4, 3)),
            "..3 more in the workload list",
        ]

    def test_a_bar_shows_the_tightest_resource_whatever_its_name_or_the_chosen_one(self, admin):
        quotas = [b.quota(10, f"example.com/r{n}") for n in range(49)]
        used = {"example.com/r3": "2", "example.com/r40": "9"}
        load(b.cluster_queue("cq", *quotas), b.workload("w", requests=used, admitted_in="cq"))

        assert "9 of 10 example.com/r40" in text(admin.get("/"))
        assert "2 of 10 example.com/r3" in text(admin.get("/?quota=default:example.com/r3"))

    def test_bars_say_in_words_what_is_borrowed_lent_or_over_quota(self, admin):
        load(
            b.cluster_queue("none", b.quota(0), cohort="c"),
            b.cluster_queue("lender", b.quota(2), cohort="c"),
            b.cluster_queue("shrunk", b.quota(1)),
            *(
                b.workload(name, requests={"cpu": "2"}, admitted_in=name)
                for name in ("none", "shrunk")
            ),
        )

        words = text(admin.get("/"))

        for phrase in (
            "2 cores default 2 borrowed",
            "0 of 2 cores default 2 lent",
            "2 of 1 core default 1 over quota",
        ):
            assert phrase in words
        assert "%" not in words

    def test_a_bar_mentions_what_is_held_on_another_flavor(self, admin):
        load(
            b.cluster_queue("cq", b.quota(2, flavor="small"), b.quota(9, flavor="large")),
            *(
                b.workload(name, requests={"cpu": "2"}, admitted_in="cq", on=name)
                for name in ("small", "large")
            ),
        )

        assert "2 of 2 cores small + 2 on large" in text(admin.get("/"))

    def test_what_needs_attention_stands_above_it(self, admin):
        load(
            b.cluster_queue("held", stop="Hold"),
            b.local_queue("ours", "under-held", "held"),
            b.local_queue("ours", "orphan", "gone"),
            b.workload("lost", queue="typo"),
            b.workload("garbled", requests={"cpu": "lots"}),
        )

        home = admin.get("/")

        assert list(map(str, home.context["attention"].queues)) == ["ours/orphan", "held"]
        assert "1 workload is misconfigured" in text(home)
        assert "'lots' is not a Kubernetes quantity" in text(home)

    def test_with_no_cluster_it_says_what_to_do(self, admin):
        assert "queuedeck serve --demo" in text(admin.get("/"))


class TestWorkloadList:
    def jobs(self, answer):
        return [workload.job_name for workload in answer.context["page"]]

    @pytest.mark.also_on_postgresql
    def test_search_sort_and_paging_cover_the_whole_set(self, viewer):
        load(*(b.workload(f"w{n:03}", priority=n) for n in range(120)))

        assert self.jobs(viewer.get("/workloads/?search=w119")) == ["w119"]
        assert self.jobs(viewer.get("/workloads/?ordering=-priority&page=3")) == [
            f"w{n:03}" for n in range(19, -1, -1)
        ]

    def test_a_chip_counts_within_the_other_filters_and_toggles_its_own(self, viewer, two_teams):
        answer = viewer.get("/workloads/?cluster_queue=research&state=admitted&page=1")
        chips = {chip.state: chip for chip in answer.context["state_chips"]}

        assert [(chips[name].size, chips[name].is_on) for name in ("pending", "admitted")] == [
            (2, False),
            (1, True),
        ]
        assert len(self.jobs(viewer.get("/workloads/" + chips["pending"].link))) == 3
        assert answer.context["filter_chips"][0].link == "?state=admitted"

    def test_a_bad_filter_is_named_and_shows_no_rows(self, viewer, two_teams):
        answer = viewer.get("/workloads/?state=sleeping")

        assert (answer.status_code, self.jobs(answer)) == (400, [])
        assert "sleeping is not one of pending, reserved" in text(answer)


def test_a_local_queues_page_lists_only_its_own_workloads(viewer):
    load(
        *(b.local_queue("ours", name, "cq") for name in "ab"),
        *(b.workload(f"in-{name}", queue=name) for name in "ab"),
    )

    assert re.findall("in-[ab]", text(viewer.get("/local-queues/prod/kueue/ours/a/"))) == ["in-a"]


def test_a_local_queue_that_was_made_again_lists_only_what_it_counts(member):
    load(
        b.cluster_queue("old"),
        b.cluster_queue("new"),
        b.local_queue("ours", "main", "new"),
        b.workload("job-waits"),
        b.workload("job-runs", admitted_in="old"),
    )
    page = member.get("/local-queues/prod/kueue/ours/main/")

    assert "job-runs" not in text(page)
    assert "job-runs" not in text(member.get(page.context["links"]["holding"]))
    assert tree(member.get("/")) == ["new", ".ours/main", "..job-waits", "old"]
    assert "job-runs" in text(member.get("/workloads/"))


def test_the_tabs_keep_the_chosen_one_of_several_clusters(viewer):
    for name in ("a&b", "other"):
        load(*b.two_teams(), cluster=name)

    assert 'href="/workloads/?cluster=a%26b"' in viewer.get("/", {"cluster": "a&b"}).text


@pytest.mark.also_on_postgresql
def test_a_flavor_leads_to_the_workloads_that_hold_it(viewer):
    term = {"matchExpressions": [{"key": "gpu", "operator": "In", "values": ["a.1", "b"]}]}
    either = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    load(
        b.flavor("a.1"),
        b.cohort("c", b.quota(1, flavor="a.1")),
        b.cluster_queue("cq", b.quota(1, flavor="a.1"), cohort="c"),
        b.workload("holds", admitted_in="cq", on="a.1"),
        b.workload("alike", admitted_in="cq", on="a-1"),
        b.workload("names", admitted_in="cq", on="b", pod={"affinity": {"nodeAffinity": either}}),
        b.workload("longer", admitted_in="cq", on="a.10"),
        b.workload("held", admitted_in="cq", on="a.1", conditions=[b.condition("Finished")]),
    )
    link = re.search(
        r'href="([^"]+)">Workloads that hold it', viewer.get("/flavors/prod/kueue/a.1/").text
    )

    assert [workload.job_name for workload in viewer.get(unescape(link[1])).context["page"]] == [
        "holds"
    ]
    assert "1 cluster queue, 1 cohort" in text(viewer.get("/flavors/"))
    assert "1 core on a.10" in text(viewer.get("/cluster-queues/prod/kueue/cq/"))


def test_a_queues_page_explains_where_the_schedulers_count_differs(viewer):
    load_bytes(recording("09-deletion/05-delete-local-queue.json"))

    assert queue("research").pending == 0
    assert "Kueue's own status says 1 pending." in text(
        viewer.get("/cluster-queues/prod/kueue/research/")
    )


def test_a_job_leads_to_its_workload_with_a_breadcrumb_up_the_cascade(viewer, two_teams):
    answer = viewer.get("/jobs/ours/running", follow=True)

    assert answer.context["workload"] == workload("running")
    assert list(map(str, answer.context["ancestors"])) == ["root", "research", "ours/main"]


class TestConfirmation:
    URL = "/cluster-queues/prod/kueue/research/actions/"

    @pytest.fixture(autouse=True)
    def polled(self, fake, settings):
        settings.ALLOW_ACTIONS = True
        fake.poll()

    def test_it_names_the_cluster_and_the_identity_and_changes_nothing(self, fake, admin):
        words = text(admin.get(self.URL, {"action": "pause"}))

        assert f"prod {fake.url}" in words
        assert "system:serviceaccount:queuedeck:demo" in words
        assert ["dryRun" in request for request in fake.asked("PATCH")] == [True]

    def test_a_reason_is_required(self, admin):
        answer = admin.post(self.URL, {"action": "pause", "reason": " "})

        assert (answer.status_code, "Say why" in answer.text) == (400, True)

    def test_the_page_after_it_shows_the_result(self, admin):
        words = text(admin.post(self.URL, {"action": "pause", "reason": "upgrade"}, follow=True))

        assert "research is now paused." in words
        assert "Paused." in words
        assert "Pause by the-admin: upgrade" in words

    def test_a_member_reads_why_on_their_own_queues_page(self, admin, member):
        admin.post(self.URL, {"action": "pause", "reason": "upgrade"})

        words = text(member.get("/local-queues/prod/kueue/ours/main/"))

        assert "Pause of research by the-admin: upgrade" in words

    def test_a_waiting_workload_says_who_paused_its_queue_and_why(self, admin, member):
        page = f"/workloads/prod/{workload('waiting').uid}/"

        admin.post(self.URL, {"action": "pause", "reason": "upgrade"})
        assert re.search(r"Paused \(research\) by the-admin .*: “upgrade”", text(member.get(page)))

        admin.post(self.URL, {"action": "resume", "reason": "done"})
        assert "“upgrade”" not in text(member.get(page))

    @pytest.mark.parametrize("resumed_here", [True, False])
    def test_a_pause_from_elsewhere_is_not_put_down_to_an_earlier_one(
        self, fake, admin, resumed_here
    ):
        def set_elsewhere(policy):
            fake.put(b.cluster_queue("research", b.quota(2), cohort="root", stop=policy))
            fake.poll()

        admin.post(self.URL, {"action": "pause", "reason": "upgrade"})
        if resumed_here:
            admin.post(self.URL, {"action": "resume", "reason": "done"})
        else:
            set_elsewhere("None")
        set_elsewhere("Hold")

        words = text(admin.get("/cluster-queues/prod/kueue/research/"))
        assert ("Paused." in words, "“upgrade”" in words) == (True, False)

    def test_it_says_nothing_of_a_queue_above_whose_state_is_unknown(self, fake, admin):
        fake.put(b.cluster_queue("research", b.quota(2), status={}))
        fake.poll()

        answer = admin.get("/local-queues/prod/kueue/ours/main/actions/", {"action": "pause"})

        assert (queue("research").state, "stays so" in text(answer)) == ("unknown", False)

    def test_it_says_that_the_queue_above_stays_paused(self, admin):
        admin.post(self.URL, {"action": "pause", "reason": "upgrade"})

        answer = admin.get("/local-queues/prod/kueue/ours/main/actions/", {"action": "resume"})

        assert "Its cluster queue research is paused, and stays so." in text(answer)

    def test_a_conflict_keeps_the_typed_reason(self, admin):
        answer = admin.post(self.URL, {"action": "pause", "reason": "my words", "expected": "old"})

        assert (answer.status_code, 'value="my words"' in answer.text) == (409, True)
