"""Single sign-on, against a provider on loopback."""

from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from django.contrib.auth.models import Group, User
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import timezone

from dashboard import environment
from dashboard.accounts import claims, tokens, users
from dashboard.doctor.checks import check_provider
from dashboard.models import Cluster, Grant
from dashboard.queries import rbac
from tests.support.dumps import rows
from tests.support.provider import providing


@pytest.fixture
def provider(two_teams, settings, monkeypatch):
    with providing() as provider:
        for name, value in (provider.environment | {"AUTHLIB_INSECURE_TRANSPORT": "1"}).items():
            monkeypatch.setenv(name, value)
        settings.OIDC_CLIENT = environment.oidc_client()
        settings.SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [settings.OIDC_CLIENT]}}
        vision = Group.objects.create(name="vision")
        users.add_grant("test", vision, Grant(role="member", namespaces=["ours"]))
        provider.knows("s1", preferred_username="researcher", groups=["vision", "staff"])
        yield provider


def sign_in(provider, subject="s1", client=None, start="/sign-in/sso/", **form):
    client = client or Client()
    back = provider.authorize(client.get(start).url, sub=subject, **form)
    return client, client.get(back)


def work(client):
    return [row["name"] for row in rows(client, "workloads")]


def is_signed_in(client):
    return client.get("/api/v1/").status_code == 200


def test_a_group_gives_its_grant(provider):
    client, answer = sign_in(provider)

    assert (answer.url, work(client)) == ("/", ["job-running", "job-waiting"])
    assert not User.objects.get(username="researcher").has_usable_password()
    assert client.session.get_expiry_age() == pytest.approx(12 * 3600, abs=600)


def test_it_asks_for_a_code_with_pkce(provider, client):
    asked = parse_qs(urlsplit(client.get("/sign-in/sso/").url).query)

    assert [asked[name] for name in ("response_type", "code_challenge_method", "redirect_uri")] == [
        ["code"],
        ["S256"],
        ["http://testserver/sign-in/sso/callback/"],
    ]


def test_groups_are_refreshed_at_each_sign_in_also_for_other_browsers(provider, admin):
    first, _ = sign_in(provider)
    provider.knows("s1", preferred_username="renamed", groups=["staff"])

    second, _ = sign_in(provider)

    assert work(first) == work(second) == []
    trail = rows(admin, "access-changes", name="researcher")
    assert [(row["what"], row["detail"]) for row in trail] == [
        ("left", "vision"),
        ("joined", "staff, vision"),
        ("created", None),
    ]


def test_someone_with_no_grant_is_told_whom_to_ask(provider, admin, settings):
    provider.knows("s2", email="new@example.com")
    client, _ = sign_in(provider, "s2")

    assert "the-admin" in client.get("/").text
    settings.ACCESS_CONTACT = "the <platform> team"
    assert "ask the &lt;platform&gt; team" in client.get("/").text
    assert rows(client, "clusters") == []


@pytest.mark.also_on_postgresql
def test_a_setting_names_the_groups_of_the_first_admins(provider, settings):
    settings.ADMIN_GROUPS = ["staff"]

    client, _ = sign_in(provider)

    assert (client.get("/access/users/").status_code, len(work(client))) == (200, 5)


@pytest.mark.parametrize("name", ["the-admin", "local-admin"])
def test_a_name_at_the_provider_takes_over_no_local_account(provider, admin, name):
    provider.knows("s2", preferred_username=name)

    client, _ = sign_in(provider, "s2")

    assert (User.objects.get(identity__subject="s2").username, work(client)) == (f"{name}-2", [])


def test_a_disabled_user_stays_out(provider):
    earlier, _ = sign_in(provider)
    users.set_active("test", User.objects.get(username="researcher"), False)

    client, answer = sign_in(provider)

    assert "is disabled" in client.get(answer.url).text
    assert (is_signed_in(client), is_signed_in(earlier)) == (False, False)


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(provider, client):
    back, other = provider.authorize(client.get("/sign-in/sso/").url, sub="s1"), Client()

    assert "began in another browser" in other.get(back, follow=True).text
    assert (client.get(back).url, is_signed_in(other)) == ("/", False)
    assert client.get(back).url == "/sign-in/"


@pytest.mark.parametrize(
    ("then", "expected"),
    [("/workloads/?state=pending", None), ("https://example.com/", "/"), ("//example.com/", "/")],
)
def test_it_goes_on_only_to_a_page_of_ours(provider, then, expected):
    _, answer = sign_in(provider, start=f"/sign-in/sso/?next={then}")

    assert answer.url == (expected or then)


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/oauth2/token", ({"error": "invalid_client"}, 401)),
        ("/oauth2/token", {"access_token": "x"}),
        ("/oauth2/token", {"access_token": "x", "id_token": "not.a.jwt"}),
        ("/userinfo", {"sub": "someone-else"}),
        ("/userinfo", "<html>"),
        ("/userinfo", ["a list"]),
    ],
)
def test_a_providers_fault_signs_nobody_in(provider, path, answer):
    provider.answers[path] = answer

    client, back = sign_in(provider)

    assert (back.url, is_signed_in(client)) == ("/sign-in/", False)
    assert 'role="alert"' in client.get(back.url).text
    assert not User.objects.exists()


def test_a_provider_that_is_down_gives_a_message(provider, client):
    provider.answers["/.well-known/openid-configuration"] = "down", 503

    assert "could not be reached" in client.get("/sign-in/sso/", follow=True).text


def test_doctor_checks_the_provider(provider):
    assert [check.status for check in check_provider()] == ["ok"]

    provider.answers["/.well-known/openid-configuration"] = "<html>"

    assert [check.status for check in check_provider()] == ["limited"]


def test_saying_no_at_the_provider_gives_a_message(provider):
    client, answer = sign_in(provider, action="deny")

    assert "you cancelled" in client.get(answer.url).text


def test_a_providers_user_gets_no_password_and_no_link(provider, admin):
    client, _ = sign_in(provider)
    user = User.objects.get(username="researcher")
    passwords = dict.fromkeys(["new_password1", "new_password2"], "long and unusual")

    client.post("/account/", {"action": "password", **passwords})

    assert not User.objects.get(pk=user.pk).has_usable_password()
    assert admin.post(f"/access/users/{user.pk}/", {"action": "link"}).status_code == 400


def test_with_no_provider_there_is_no_way_in_by_it(stranger):
    assert "/sign-in/sso/" not in stranger.get("/sign-in/").text
    assert {stranger.get(f"/sign-in/sso/{part}").status_code for part in ("", "callback/")} == {404}


@pytest.mark.parametrize(
    ("claim", "told", "expected"),
    [
        ("groups", {"groups": "one"}, ["one"]),
        ("groups", {"groups": ["/a/b", 7, "", "x" * 151, "Ü"]}, ["/a/b", "Ü"]),
        ("groups", {"groups": None}, []),
        ("realm_access.roles", {"realm_access": {"roles": ["a"]}}, ["a"]),
        ("https://example.com/groups", {"https://example.com/groups": ["a"]}, ["a"]),
    ],
)
def test_groups_come_in_the_forms_that_providers_use(db, settings, claim, told, expected):
    settings.OIDC_GROUPS_CLAIM = claim

    user = claims.user_from_oidc({"iss": "i", "sub": "s"} | told, {})

    assert sorted(map(str, user.groups.all())) == expected


def test_too_many_groups_are_refused(db):
    with pytest.raises(claims.SignInRefused, match="over 2,000 groups"):
        claims.user_from_oidc({"iss": "i", "sub": "s", "groups": list(map(str, range(2001)))}, {})


@pytest.mark.parametrize("command", ["link --role admin", "token --role admin", "changepassword"])
def test_no_command_mistakes_a_providers_user_for_a_local_one(db, command):
    user = claims.user_from_oidc({"iss": "i", "sub": "s", "preferred_username": "admin"}, {})

    with pytest.raises(CommandError, match="single sign-on"):
        call_command(*command.split(), "admin")

    assert not user.grants.exists()


@pytest.mark.also_on_postgresql
def test_a_providers_user_joins_no_group_by_hand(admin):
    user = claims.user_from_oidc({"iss": "i", "sub": "s", "preferred_username": "theirs"}, {})
    group = Group.objects.create(name="vision")

    answer = admin.post(f"/access/groups/{group.pk}/", {"user": "theirs"})

    assert (answer.status_code, user.groups.count()) == (400, 0)


@pytest.mark.parametrize(
    "overage",
    [
        {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": "elsewhere"}}},
        {"hasgroups": True},
    ],
)
def test_a_group_overage_is_refused_and_removes_no_group(provider, overage):
    first, _ = sign_in(provider)
    provider.knows("s1", preferred_username="researcher", **overage)

    second, answer = sign_in(provider)

    assert "more than 200 (a group overage)" in second.get(answer.url).text
    assert (is_signed_in(second), work(first)) == (False, ["job-running", "job-waiting"])


def test_an_overage_of_a_claim_that_is_not_used_does_no_harm(provider, settings):
    settings.OIDC_GROUPS_CLAIM = "roles"
    provider.knows("s1", _claim_names={"groups": "src1"}, hasgroups=True)

    assert is_signed_in(sign_in(provider)[0])


def test_tokens_stop_30_days_after_the_last_sign_in_until_the_next(provider, admin):
    browser, _ = sign_in(provider)
    own, local = (
        Client(headers={"Authorization": f"Bearer {tokens.create_token('test', user, 'own', 365)}"})
        for user in map(User.objects.get_by_natural_key, ("researcher", "the-admin"))
    )
    User.objects.update(last_login=timezone.now() - timedelta(days=29, hours=23))
    assert is_signed_in(own)

    User.objects.update(last_login=timezone.now() - timedelta(days=30, hours=1))

    refusal = own.get("/api/v1/")
    assert (refusal.status_code, own.get("/metrics").status_code) == (401, 401)
    assert "has not signed in for 30 days. Sign in" in refusal.json()["detail"]
    assert "Stopped" in browser.get("/account/").text
    assert is_signed_in(local)
    sign_in(provider)
    assert is_signed_in(own)


# The names are those that kube-apiserver's --oidc- flags are documented to give.
@pytest.mark.parametrize(
    ("claim", "prefix", "told", "expected"),
    [
        ("", "", {}, "https://id.example.com#s1"),
        ("", "-", {}, "s1"),
        ("", "oidc:", {"preferred_username": "other"}, "oidc:s1"),
        ("email", "", {"email": "a@example.com"}, "a@example.com"),
        ("email", "x:", {"email": "a@example.com", "email_verified": True}, "x:a@example.com"),
        ("email", "", {"email": "a@example.com", "email_verified": False}, None),
        ("upn", "", {"upn": "a"}, "https://id.example.com#a"),
        ("upn", "", {}, None),
        ("upn", "-", {"upn": "system:admin"}, None),
    ],
)
def test_a_user_has_the_name_that_the_api_server_would_give(
    db, settings, claim, prefix, told, expected
):
    settings.RBAC_USERNAME_CLAIM = {"": claim} if claim else {}
    settings.RBAC_USERNAME_PREFIX = {"": "wrong:", "prod": prefix} if prefix else {}
    user = claims.user_from_oidc({"iss": "https://id.example.com", "sub": "s1"} | told, {})

    found = rbac.user_info(user.identity, Cluster(name="prod"), ["vision", "system:masters"])

    assert found == (expected and (expected, ("vision", "system:authenticated")))
