"""The entry point of `celery -A dashboard worker` and `celery -A dashboard beat`."""

import os

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
django.setup()

from dashboard.background.tasks import app  # noqa: E402

__all__ = ["app"]
