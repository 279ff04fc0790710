"""One's own API tokens."""

import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from dashboard.models import ApiToken
from tests.support.acting import act, changes
from tests.support.dumps import rows
from tests.support.two_teams import RESEARCH

pytestmark = pytest.mark.also_on_postgresql


def ask(client, **fields):
    form = {"action": "token", "name": "notebook", "days": 7, "scope": "act"}
    return client.post("/account/", form | fields)


def make(client, **fields):
    secret = re.search(r"qd_\w+", ask(client, **fields).text)[0]
    return Client(headers={"Authorization": f"Bearer {secret}"})


def test_a_token_is_shown_once_and_stored_hashed(member, admin):
    answer = ask(member)

    (secret,) = set(re.findall(r"qd_(\w+)", answer.text))
    assert "no-store" in answer["Cache-Control"]
    elsewhere = [ApiToken.objects.values()[0], member.get("/account/").text, dict(member.session)]
    assert secret not in str([*elsewhere, rows(admin, "access-changes")])
    assert "notebook" in elsewhere[1]


def test_it_has_its_users_rights_and_notes_its_last_use(member, two_teams):
    script = make(member)
    assert ApiToken.objects.get().last_used_at is None

    assert [row["name"] for row in rows(script, "local-queues")] == ["main"]
    assert ApiToken.objects.get().last_used_at is not None


def test_it_expires(member):
    script, token = make(member), ApiToken.objects.get()
    assert round((token.expires_at - timezone.now()) / timedelta(days=1)) == 7

    ApiToken.objects.update(expires_at=timezone.now())

    answer = script.get("/api/v1/clusters/")
    assert (answer.status_code, answer.json()["detail"][:17]) == (401, "The token expired")


def test_a_read_only_token_changes_nothing(admin, fake, settings):
    settings.ALLOW_ACTIONS = True
    fake.poll()
    reader, writer = make(admin, scope="read"), make(admin, name="other")
    question = {"namespace": "ours", "local_queue": "main", "requests": {"cpu": "1"}}

    assert (act(reader, RESEARCH, "pause").status_code, changes(fake)) == (403, [])
    assert reader.post("/api/v1/fit/", question, "application/json").status_code == 200
    assert act(writer, RESEARCH, "pause").status_code == 200


def test_a_token_makes_no_further_token(admin):
    assert ask(make(admin), name="child").status_code == 302
    assert ApiToken.objects.count() == 1


def test_its_owner_and_admins_revoke_it_and_nobody_else(member, viewer, admin):
    scripts = make(member), make(member, name="other")
    first, second = ApiToken.objects.order_by("pk")

    assert viewer.post(f"/account/tokens/{first.pk}/revoke/").status_code == 404
    assert viewer.post(f"/access/tokens/{first.pk}/revoke/").status_code == 403
    member.post(f"/account/tokens/{first.pk}/revoke/")
    assert [script.get("/api/v1/").status_code for script in scripts] == [401, 200]
    admin.post(f"/access/tokens/{second.pk}/revoke/")
    assert [script.get("/api/v1/").status_code for script in scripts] == [401, 401]
    assert [row["who"] for row in rows(admin, "access-changes", what="token-revoked")] == [
        "the-admin",
        "the-member",
    ]


@pytest.mark.parametrize(
    "fields", [{"name": ""}, {"name": "x" * 101}, {"name": "first"}, {"days": 0}, {"scope": "all"}]
)
def test_a_bad_form_makes_none(member, fields):
    ask(member, name="first")

    assert (ask(member, **fields).status_code, ApiToken.objects.count()) == (400, 1)


def test_a_form_that_is_sent_again_makes_no_second_token_even_once_the_name_is_free(member):
    request_id = re.search(r'name="request_id" value="([^"]+)', member.get("/account/").text)[1]
    ask(member, request_id=request_id)
    ApiToken.objects.get().delete()

    ask(member, request_id=request_id)

    assert not ApiToken.objects.exists()
    assert "has made its token already" in member.get("/account/").text
