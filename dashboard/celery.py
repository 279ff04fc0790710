"""The entry point of `celery -A dashboard worker` and `celery -A dashboard beat`."""

import logging
import os
import sys

import django
from django.core.exceptions import ImproperlyConfigured

os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
logging.captureWarnings(True)
try:
    django.setup()
    from dashboard.background.tasks import app
except ImproperlyConfigured as error:
    sys.exit(f"queuedeck: {error}")

__all__ = ["app"]
