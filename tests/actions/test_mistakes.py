"""Tests the mistakes that a preview catches."""

from decimal import Decimal

import pytest

from dashboard.domain.quantity import format_amount, format_number, parse_amount
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act, changes, edit, preview
from tests.support.dumps import rows
from tests.support.pages import text
from tests.support.two_teams import RESEARCH

GPUS = {"resource": b.GPU}


@pytest.fixture
def with_memory(queues):
    """`c` stands alone, and has 64Gi of memory too."""
    if queues.scheduler == "kueue":
        quotas = b.quota(100, b.GPU), b.quota("64Gi", "memory", "plain")
        queues.fake.put(b.flavor("plain"), b.cluster_queue("c", *quotas))
    else:
        edit(queues.fake, "Queue", "c", lambda queue: queue["spec"].update(parent="root"))
        queues.fake.put(v.node(memory="8Ti", **{b.GPU: "2000"}))
    queues.fake.poll()
    return queues


class TestNewFindings:
    @pytest.mark.parametrize(
        ("resource", "amount", "severity"), [(b.GPU, "8Gi", "error"), ("memory", "512", "warning")]
    )
    def test_a_unit_that_cannot_be_meant_is_shown(
        self, with_memory, admin, settings, resource, amount, severity
    ):
        settings.ALLOW_ACTIONS = False
        url, asked = with_memory.url("c"), {"resource": resource, "nominal": amount}

        foreseen = preview(admin, url, "set-quota", **asked)

        (finding,) = (
            finding for finding in foreseen["findings"] if finding["rule"] == "implausible-unit"
        )
        assert (finding["name"], finding["severity"]) == ("c", severity)
        assert any(f"`{amount}` of {resource}" in warning for warning in foreseen["warnings"])

    def test_the_page_shows_it_and_a_finding_that_is_already_there_is_not_new(self, fake, admin):
        form = f"{RESEARCH.removeprefix('/api/v1')}actions/"
        page = text(admin.get(form, {"action": "set-quota", "nominal": "8Gi"}))
        assert ("New findings" in page, "so it limits nothing" in page) == (True, True)

        act(admin, RESEARCH, "set-quota", resource="cpu", nominal="8Gi")

        assert [row["name"] for row in rows(admin, "findings", rule="implausible-unit")] == [
            "research"
        ]
        assert preview(admin, RESEARCH, "pause")["findings"] == []

    @pytest.mark.parametrize(
        ("action", "fields"),
        [("pause", {}), ("close", {}), ("set-quota", GPUS | {"nominal": "90"})],
    )
    def test_a_sound_change_has_none(self, queues, admin, action, fields):
        assert preview(admin, queues.url("a"), action, **fields)["findings"] == []


class TestAmountsAsPagesPrintThem:
    def test_an_action_takes_them(self, with_memory):
        answer = with_memory.ask("c", "set-quota", resource="memory", nominal="2 TiB")
        with_memory.move("a", "b", "8 GPUs")

        assert (answer.json()["after"], with_memory.quotas()[:2]) == ("2Ti", (92, 108))

    @pytest.mark.parametrize("say", [format_amount, format_number])
    @pytest.mark.parametrize(
        ("resource", "amount"),
        [
            ("memory", 1536 * 2**30),
            ("memory", 512),
            ("ephemeral-storage", 2**30),
            ("cpu", "0.5"),
            ("cpu", 1),
            ("cpu", 12000),
            (b.GPU, 1),
            (b.GPU, 1024),
            ("pods", 110),
            ("example.com/licence", 3),
        ],
    )
    def test_what_is_printed_is_read_back(self, say, resource, amount):
        assert parse_amount(resource, say(resource, Decimal(amount))) == Decimal(amount)

    @pytest.mark.parametrize(
        ("resource", "typed"),
        [
            ("cpu", "1,5"),
            ("cpu", "0,500"),
            ("cpu", "2 TiB"),
            ("memory", "8 GPUs"),
            ("memory", "2 TB"),
        ],
    )
    def test_what_could_be_misread_is_refused(self, resource, typed):
        with pytest.raises(ValueError, match="quantity"):
            parse_amount(resource, typed)


class TestADrain:
    """`research` runs `ours/job-running`, and `secret-space` is another team's."""

    def confirm(self, admin, fake, *meanwhile):
        expected = act(admin, RESEARCH, "drain", dry_run=True).json()["expected"]
        fake.put(*meanwhile)
        return act(admin, RESEARCH, "drain", expected=expected)

    def test_work_admitted_since_the_preview_shows_the_preview_again(self, fake, admin):
        refused = self.confirm(admin, fake, b.workload("late", admitted_in="research"))

        answer = refused.json()
        assert (refused.status_code, answer["code"], changes(fake)) == (409, "changed", [])
        assert "ours/job-late" in answer["detail"]
        assert sorted(answer["preview"]["evicts"]) == ["ours/job-late", "ours/job-running"]

        done = act(admin, RESEARCH, "drain", expected=answer["expected"]).json()
        assert sorted(done["audit"]["evicted"]) == ["ours/job-late", "ours/job-running"]

    def test_work_that_has_ended_since_does_not(self, fake, admin):
        fake.put(b.workload("short", admitted_in="research"))
        fake.poll()
        expected = act(admin, RESEARCH, "drain", dry_run=True).json()["expected"]
        fake.store.delete(fake.store.get("Workload", "ours", "job-short"))

        done = act(admin, RESEARCH, "drain", expected=expected)

        assert done.json()["audit"]["evicted"] == ["ours/job-running"]

    def test_a_member_sees_only_their_own_among_the_evicted(self, fake, admin, member):
        fake.put(b.workload("secret-job", "secret-space", "secret-guest", admitted_in="research"))
        act(admin, RESEARCH, "drain")

        (entry,) = rows(member, "audit")
        page = text(member.get(entry["url"].replace("/api/v1", "")))

        assert (entry["evicted"], entry["evicted_others"]) == (["ours/job-running"], 1)
        assert ("ours/job-running" in page, "secret" in page) == (True, False)
