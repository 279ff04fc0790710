from django.test import Client

from dashboard.accounts.grants import set_role
from dashboard.accounts.people import get_or_create_user


def signed_in(name, *role):
    user, _ = get_or_create_user(name)
    if role:
        set_role(user, *role)
    client = Client()
    client.force_login(user)
    return client
