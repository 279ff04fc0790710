"""Uses the access pages."""

from django.contrib.auth.models import User

from dashboard.models import Grant


def give(client, holder="newcomer", **fields):
    return client.post(
        "/access/", {"holder_kind": "user", "holder": holder, "role": "member"} | fields
    )


def page_of(name):
    return f"/access/users/{User.objects.get(username=name).pk}/"


def removal_of(name):
    return f"/access/grants/{Grant.objects.get(user__username=name).pk}/remove/"
