"""Finds out whether the database takes writes."""

import uuid

from django.contrib.sessions.models import Session
from django.db import transaction
from django.utils import timezone


@transaction.atomic
def try_to_write() -> None:
    """Add a row and delete it. An update that changes nothing would work on a full disk too."""
    expired = {"session_key": uuid.uuid4().hex, "expire_date": timezone.now()}
    Session.objects.create(**expired).delete()
