from django.test import Client

from dashboard.accounts.users import get_or_create_user, set_role


def signed_in(name, *role):
    user, _ = get_or_create_user(name)
    if role:
        set_role(user, *role)
    client = Client()
    client.force_login(user)
    return client
