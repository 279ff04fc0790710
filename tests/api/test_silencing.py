"""Tests silencing a finding."""

import re

import pytest

from tests.support import builders as b
from tests.support.dumps import load, rows
from tests.support.findings import (
    BROKEN,
    FLAVOR,
    MAIN,
    cq,
    the_finding,
)
from tests.support.pages import text, tree_rows


def act(client, finding, action="silence", **body):
    return client.post(f"{finding['url']}actions/", {"action": action, **body}, "application/json")


@pytest.fixture
def finding(admin):
    load(FLAVOR, BROKEN, MAIN)
    return the_finding(admin)


def test_it_leaves_the_list_and_the_badges_until_the_silence_ends(admin, member, finding):
    assert [row.mark.sizes for row in tree_rows(admin.get("/")) if row.mark] == [{"error": 1}]
    assert "1 error in the configuration" in text(admin.get("/"))

    silenced = act(admin, finding, reason="Nodes come on <b>Monday</b>").json()

    assert silenced == the_finding(admin, status="silenced")
    assert (silenced["status"], silenced["silenced_by"]) == ("silenced", "the-admin")
    assert the_finding(member, status="silenced")["silence_reason"] is None
    assert rows(admin, "findings") == []
    assert not any(row.mark for row in tree_rows(admin.get("/")))
    assert "on <b>Monday</b>" in text(admin.get("/findings/?status=silenced"))
    assert "1 silenced" in text(admin.get("/cluster-queues/prod/kueue/cq/"))
    assert act(admin, finding, "unsilence").json() == finding


def test_it_outlasts_a_recurrence_but_not_a_worse_severity(admin):
    def load_with(amount):
        load(FLAVOR, cq("cq", b.quota(amount, "memory")))
        return [
            finding["status"] for finding in rows(admin, "findings", status=["open", "silenced"])
        ]

    load_with("64")
    act(admin, the_finding(admin, "implausible-unit"), reason="It is meant")

    assert [load_with(amount) for amount in ("1Gi", "65", "65m")] == [[], ["silenced"], ["open"]]


@pytest.mark.also_on_postgresql
def test_it_ends_when_an_error_comes_back(admin, finding):
    act(admin, finding, reason="Nodes come on Monday")

    load(FLAVOR, cq(), MAIN)
    load(FLAVOR, BROKEN, MAIN)

    assert the_finding(admin)["silence_reason"] is None


@pytest.mark.also_on_postgresql
def test_only_an_admin_may_and_only_with_a_reason(admin, viewer, member, outsider, finding):
    page = finding["url"].replace("/api/v1", "") + "actions/"

    for client, code in ((viewer, 403), (member, 403), (outsider, 404), (admin, 400)):
        assert act(client, finding, reason=" ").status_code == code
        assert client.post(page, {"action": "silence", "reason": " "}).status_code == code
    assert act(admin, finding, "pause", reason="x").status_code == 400
    assert act(admin, finding, reason="x", dry_run=True).json() == the_finding(admin) == finding

    done = admin.post(page, {"action": "silence", "reason": "Known"}, follow=True)

    assert re.search("Silenced ?By the-admin .*Known.*End the silence", text(done))
