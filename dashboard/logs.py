"""Formats log lines as text or JSON, with every token and password taken out."""

import logging
import re
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError
from pythonjsonlogger import json

from dashboard.kube.errors import HIDDEN, one_line

_SECRETS = re.compile(
    r"""
      (?P<link>/sign-in/\d+/)[\w-]+
    | (?P<header>(?i:\bAuthorization)['"]?[:=,]\s*b?['"]?(?i:Bearer|Basic)\s+)[^\s'"]+
    | (?P<bearer>\b(?i:Bearer)(?:\s+|%20|\+))[^\s'"]{12,}
    | (?P<field>(?i:token|password|secret|key-?data)['"]:\s*b?['"])[^'"]+
    | (?P<parameter>\b(?:code|state|code_verifier|client_secret|password|\w*token)=)[^\s&'"]+
    | (?P<url>://[^\s:/@]*:)[^\s/]+(?=@)
    | (?P<key>BEGIN\ [A-Z ]{0,20}PRIVATE\ KEY-----)[\w\s+/=\\]+
    | \beyJ[\w-]+\.[\w-]+\.[\w-]*  # A JWT.
    | \b(?:qd_)?[0-9a-f]{64}\b  # An API token.
    """,
    re.VERBOSE,
)


def without_secrets(text: str) -> str:
    client = settings.OIDC_CLIENT or {}
    for secret in filter(None, (settings.METRICS_TOKEN, settings.SECRET_KEY, client.get("secret"))):
        text = text.replace(secret, HIDDEN)
    return _SECRETS.sub(lambda match: "".join(match.groups("")) + HIDDEN, text)


class OutageFilter(logging.Filter):
    """Drops the traceback of a database outage, which fails every request in the same way."""

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, OperationalError | InterfaceError):
            record.msg = f"{record.getMessage()}: {one_line(str(error))}"
            record.args = record.exc_info = record.exc_text = None
        return True


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return without_secrets(super().format(record))


class JsonFormatter(json.JsonFormatter):
    def __init__(self) -> None:
        names = {"levelname": "level", "name": "logger", "exc_info": "exception"}
        fields = "%(levelname)s %(name)s %(message)s"
        super().__init__(fields, rename_fields=names, timestamp="time")

    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        """Keep only the known fields, as libraries attach whole requests and tasks."""
        kept = filter(log_data.get, ("level", "logger", "message", "exception"))
        fields = {name: without_secrets(str(log_data[name])) for name in kept}
        return {"time": log_data["time"], **fields}
