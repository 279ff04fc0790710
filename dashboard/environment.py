"""Reads settings from the environment. A bad one stops start-up, with its name and a fix."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured

_env = environ.FileAwareEnv()  # NAME_FILE stands in for NAME.
_SWITCH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def text(name: str, default: str = "") -> str:
    try:
        return str(_env.ENVIRON.get(name, "")).strip() or default
    except OSError as error:
        raise ImproperlyConfigured(f"{name}_FILE cannot be read: {error}") from error


def words(name: str) -> list[str]:
    return [word.strip() for word in text(name).split(",") if word.strip()]


def switch(name: str) -> bool:
    value = text(name, "false").lower()
    if value not in _SWITCH:
        raise ImproperlyConfigured(f"{name} must be true or false, not {value!r}.")
    return _SWITCH[value]


def seconds(name: str, default: int) -> int:
    return number(name, default, "seconds", 10**7)


def number(name: str, default: int, unit: str, most: int) -> int:
    value = text(name, str(default))
    if not (value.isdecimal() and 1 <= int(value) <= most):
        raise ImproperlyConfigured(
            f"{name} must be a whole number of {unit} from 1 to {most}, not {value!r}."
        )
    return int(value)


def url(name: str, *schemes: str) -> str:
    value = text(name)
    if value and not value.startswith(tuple(f"{scheme}://" for scheme in schemes)):
        raise ImproperlyConfigured(
            f"{name} must start with {' or '.join(f'{each}://' for each in schemes)}."
        )
    return value


def named_contexts(name: str) -> dict[str, str]:
    """From `short=context,context` to contexts by cluster name."""
    pairs = [word.split("=", 1) for word in words(name)]
    contexts = {pair[0].strip(): pair[-1].strip() for pair in pairs}
    if len(set(contexts.values())) < len(pairs) or not all([*contexts, *contexts.values()]):
        raise ImproperlyConfigured(f"{name} must list CONTEXT or NAME=CONTEXT, each once.")
    return contexts


def by_cluster(name: str, pattern: str, form: str) -> dict[str, str]:
    """From `value,cluster=value` to values by cluster name, where an empty name is any other."""
    pairs = [word.rpartition("=") for word in words(name)]
    values = {cluster.strip(): value.strip() for cluster, _, value in pairs}
    if len(values) < len(pairs) or not all(re.fullmatch(pattern, each) for each in values.values()):
        raise ImproperlyConfigured(
            f"{name} must list VALUE or CLUSTER=VALUE, each cluster once. A value is {form}."
        )
    return values


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"QUEUEDECK_HOME must be a writable folder: {error}") from error
    return path


def stored_secret(path: Path) -> str:
    """Made on the first run. Processes that start together all end up with the same one."""
    try:
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                draft.write(secrets.token_urlsafe(50))
                draft.flush()
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        return path.read_text().strip()
    except OSError as error:
        raise ImproperlyConfigured(f"QUEUEDECK_HOME must be a writable folder: {error}") from error


def database(sqlite_file: Path) -> dict[str, Any]:
    address = url("DATABASE_URL", "postgres", "postgresql", "sqlite")
    config: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": sqlite_file}
    if address:
        try:
            config = _env.db_url_config(address)
        except ValueError as error:
            raise ImproperlyConfigured(
                "DATABASE_URL is malformed. Percent-encode its password."
            ) from error
    if config["ENGINE"].endswith("sqlite3"):
        # Readers never wait, and a writer waits its turn instead of failing half-way.
        options = {
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
            "transaction_mode": "IMMEDIATE",
            "timeout": 60,
        }
    else:
        options = {"connect_timeout": 10}
    options |= config.get("OPTIONS", {})
    return config | {"OPTIONS": options, "CONN_MAX_AGE": 300, "CONN_HEALTH_CHECKS": True}
