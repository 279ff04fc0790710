"""Makes a user for each [role, namespace] of a JSON list, and prints their sign-in links."""

import json
import os
import sys
import uuid

import django


def main() -> None:
    from dashboard.accounts.sign_in import sign_in_path
    from dashboard.accounts.users import get_or_create_user, set_role

    for role, namespace in json.loads(sys.argv[1]):
        user, _ = get_or_create_user(f"{role}-{uuid.uuid4().hex[:12]}")
        set_role(user, role, "", [namespace] if namespace else [])
        print(sign_in_path(user))


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    django.setup()
    main()
