"""`celery -A dashboard worker` and `celery -A dashboard beat` start here."""

import logging
import os
import signal
import sys

import django
from django.core.exceptions import ImproperlyConfigured

from dashboard.heap import collect_seldom

os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's checks would load every page and endpoint.
# Until Celery sets its own handler, a container's first process would ignore the signal.
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
logging.captureWarnings(True)
try:
    django.setup()
    from dashboard.background.tasks import app
except ImproperlyConfigured as error:
    sys.exit(f"queuedeck: {error}")
collect_seldom()

__all__ = ["app"]
