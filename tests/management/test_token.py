import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.test import Client

from dashboard.models import Grant
from tests.support import builders as b
from tests.support.dumps import load, rows

pytestmark = pytest.mark.django_db


def test_the_token_stands_alone_on_standard_output_and_has_the_role(capsys, two_teams):
    call_command("token", "ci", "--role", "member", "--namespace", "ours")

    (token,) = capsys.readouterr().out.splitlines()
    assert len(rows(Client(headers={"Authorization": f"Bearer {token}"}), "workloads")) == 2
    assert not User.objects.get().has_usable_password()


@pytest.mark.parametrize(
    ("calls", "grants"),
    [
        ([""], ["viewer on all clusters"]),
        (["--namespace a --namespace b"], ["member of a, b on all clusters"]),
        (["--role admin", ""], ["admin on all clusters"]),
        (["--role admin", "--role viewer"], ["viewer on all clusters"]),
        (["", "--role admin --cluster dev"], ["viewer on all clusters", "admin on cluster dev"]),
    ],
)
def test_a_role_is_replaced_only_when_one_is_asked_for(calls, grants):
    for flags in calls:
        call_command("token", "ci", *flags.split())

    assert list(map(str, Grant.objects.order_by("pk"))) == grants


@pytest.mark.parametrize(
    "words", ["ci --role member", "ci --role admin --namespace a", "ci --namespace a,b", "c/i"]
)
def test_a_bad_request_makes_no_user(words):
    with pytest.raises(CommandError):
        call_command("token", *words.split())

    assert not User.objects.exists()


def test_a_role_that_a_wider_one_would_override_is_refused():
    call_command("token", "ci")

    with pytest.raises(CommandError, match="viewer on all clusters, so being member on prod"):
        call_command("token", "ci", "--namespace", "ours", "--cluster", "prod")


def test_naming_a_cluster_alone_promotes_nobody():
    call_command("token", "ci", "--namespace", "ours")

    with pytest.raises(CommandError, match="which --role"):
        call_command("token", "ci", "--cluster", "prod")


@pytest.mark.parametrize("command", ["token", "link"])
def test_a_missing_namespace_is_granted_with_a_warning_once_namespaces_are_known(capsys, command):
    call_command(command, "ci", "--namespace", "visoin")
    assert "Warning" not in capsys.readouterr().err
    load(*b.two_teams(), b.namespace("vision"))

    call_command(command, "other", "--namespace", "visoin", "--namespace", "ours")

    printed = capsys.readouterr()
    assert "“visoin” does not exist on any cluster. Do you mean vision?" in printed.err
    assert len(printed.out.split()) == 1
    assert Grant.objects.get(user__username="other").namespaces == ["ours", "visoin"]
