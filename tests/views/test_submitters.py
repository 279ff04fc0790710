"""Checks the submitter's column and filter, and "My jobs", on pages and in the API."""

from hashlib import sha256

import pytest
from django.contrib.auth.models import User

from dashboard.models import Identity
from tests.support import builders as b
from tests.support.dumps import load, minute, rows
from tests.support.pages import text
from tests.support.people import signed_in

pytestmark = pytest.mark.django_db


def submitted_by(submitter, name, *place):
    manifest = b.workload(name, *place)
    manifest["metadata"]["annotations"] = {"user": submitter}
    return manifest


def load_jobs_of(*submitters):
    jobs = (submitted_by(submitter, f"job-{number}") for number, submitter in enumerate(submitters))
    load(*b.two_teams(), *jobs)


def viewer_with(name, email=""):
    client = signed_in(name, "viewer")
    User.objects.filter(username=name).update(email=email)
    return client


def listed(client, **query):
    return [row["submitter"] for row in rows(client, "workloads", **query)]


@pytest.mark.also_on_postgresql
def test_it_is_a_field_a_filter_and_found_by_search(viewer):
    load_jobs_of("ada", "adam", "Bo")

    assert set(listed(viewer)) == {None, "ada", "adam", "Bo"}
    assert listed(viewer, submitter="ada") == ["ada"]
    assert listed(viewer, search="ADA", ordering="-submitter") == ["adam", "ada"]


def test_the_column_is_shown_only_with_a_submitter_and_stays_text(viewer):
    name = '<b>"ada"&x=1'
    load_jobs_of(name)

    page = viewer.get("/workloads/")
    job_page = viewer.get(
        rows(viewer, "workloads", submitter=name)[0]["url"].replace("/api/v1", "")
    )

    for answer in (page, job_page):
        assert "Submitter" in text(answer)
        assert name in text(answer)
        assert name not in answer.text
        assert "submitter=%3Cb%3E%22ada%22%26x%3D1" in answer.text
    assert "Submitter" not in text(viewer.get("/workloads/", {"search": "waiting"}))


@pytest.mark.also_on_postgresql
def test_mine_finds_each_tools_spelling_but_no_other_domain():
    def spellings(domain):
        address = f"ada.li@{domain}.com"
        return [
            address.upper(),
            f"ada.li.at.{domain}.com",  # Argo's creator-email
            f"ada.li-{domain}.com",  # Argo's creator
            f"ada-2eli-40{domain}-2ecom",  # Open Data Hub, and JupyterHub's older scheme
            f"ada-li-{domain}-com---{sha256(address.encode()).hexdigest()[:8]}",  # JupyterHub
            f"adali{domain}com",  # SkyPilot
        ]

    own, others = ["ALI", "ada.li", *spellings("a")], ["ada", "alice", *spellings("b")]
    load_jobs_of(*own, *others)
    client = viewer_with("ali", "Ada.Li@a.com")

    assert sorted(listed(client, mine="true")) == sorted(own)
    assert set(listed(client, mine="false")) == {None, *others}
    assert sorted(listed(client, mine="true", at=minute(0).isoformat())) == sorted(own)


def test_a_local_part_that_two_users_share_is_neithers():
    load_jobs_of("ada", "ada@a.com", "ada@b.com")
    first = viewer_with("ada@a.com")
    assert sorted(listed(first, mine="true")) == ["ada", "ada@a.com"]

    second = viewer_with("lovelace", "ada@b.com")

    assert listed(first, mine="true") == ["ada@a.com"]
    assert listed(second, mine="true") == ["ada@b.com"]


def test_a_name_is_not_cut_down_to_another_or_to_nothing():
    load_jobs_of("José", "jos")

    assert listed(viewer_with("josé"), mine="true") == ["José"]
    assert listed(viewer_with("+"), mine="true") == []


def test_mine_knows_the_kubernetes_user_name(fake, settings):
    fake.put(submitted_by("sso-1234", "own"), submitted_by("sso-12", "other"))
    fake.poll()
    client = viewer_with("ada")
    Identity.objects.create(
        user=User.objects.get(username="ada"), issuer="https://id.example.com", subject="1234"
    )
    settings.RBAC, settings.RBAC_USERNAME_PREFIX = {"": "true"}, {"": "sso:"}

    assert listed(client, mine="true") == ["sso-1234"]


def test_one_click_shows_my_jobs_or_the_names_that_were_looked_for():
    load_jobs_of("ada", "bo")
    ada, cy = viewer_with("ada"), viewer_with("cy", "c.y@a.com")
    link = "/workloads/" + ada.get("/workloads/").context["my_jobs_chip"].link

    assert [row.job_name for row in ada.get(link).context["page"]] == ["job-0"]
    assert "looked for the submitter cy or c.y@a.com or c.y," in text(cy.get(link))


def test_users_with_the_same_rights_do_not_share_a_refresh_of_my_jobs():
    load_jobs_of("ada", "bo")
    headers = {"HX-Request": "true"}

    pages = [
        text(viewer_with(name).get("/workloads/?mine=true", headers=headers))
        for name in ("ada", "bo")
    ]

    assert [("job-0" in page, "job-1" in page) for page in pages] == [(True, False), (False, True)]


def test_being_named_as_the_submitter_shows_a_member_nothing_more(member, viewer):
    theirs = submitted_by("the-member", "secret-job", "secret-space", "secret-local")
    load(*b.two_teams(), theirs, submitted_by("the-member", "own"))

    for query in ({"mine": "true"}, {"submitter": "the-member"}, {"search": "the-member"}):
        assert [row["namespace"] for row in rows(member, "workloads", **query)] == ["ours"]
        page = member.get("/workloads/", query)
        assert "secret" not in page.text
        assert sum(chip.size for chip in page.context["state_chips"]) == 1
    (hidden,) = rows(viewer, "workloads", job_name="secret-job")
    assert member.get(hidden["url"]).status_code == 404
