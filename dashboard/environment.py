"""Reads settings from the environment. A bad one stops start-up, with its name and a fix."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from difflib import get_close_matches
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from dashboard.schedulers import submitters

_env = environ.FileAwareEnv()  # NAME_FILE stands in for NAME.
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_known_names: set[str] = set()  # The variables that have been read.

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def text(name: str, default: str = "") -> str:
    _known_names.add(name)
    try:
        return str(_env.ENVIRON.get(name, "")).strip() or default
    except (OSError, UnicodeError) as error:
        raise ImproperlyConfigured(f"{name}_FILE cannot be read: {error}") from error


def misspelt() -> dict[str, str]:
    """Return the variables that nothing has read, each with the setting that it resembles."""
    unread = os.environ.keys() - _known_names
    given = {name.removesuffix("_FILE") for name in unread if name.startswith("QUEUEDECK_")}
    return {
        name: meant
        for name in sorted(given - _known_names)
        for meant in get_close_matches(name, _known_names, n=1, cutoff=0.88)
    }


def text_matching(name: str, pattern: str, form: str, default: str = "") -> str:
    """Return a variable that matches `pattern`. The error omits the value, as it may be secret."""
    value = text(name, default)
    if value and not re.fullmatch(pattern, value):
        raise ImproperlyConfigured(f"{name} must be {form}.")
    return value


def comma_list(name: str) -> list[str]:
    return [word.strip() for word in text(name).split(",") if word.strip()]


def boolean(name: str, default: bool = False) -> bool:
    value = text(name, str(default)).lower()
    if value not in _BOOLEANS:
        raise ImproperlyConfigured(f"{name} must be true or false, not {value!r}.")
    return _BOOLEANS[value]


def seconds(name: str, default: int) -> int:
    return number(name, default, "seconds", 10**7)


def number(name: str, default: int, unit: str, most: int) -> int:
    value = text(name, str(default))
    if not (value.isdecimal() and 1 <= int(value) <= most):
        form = f"a whole number of {unit} from 1 to {most}"
        raise ImproperlyConfigured(f"{name} must be {form}, not {value!r}.")
    return int(value)


def _url(name: str, *schemes: str) -> str:
    value, prefixes = text(name), tuple(f"{scheme}://" for scheme in schemes)
    if value and not value.startswith(prefixes):
        raise ImproperlyConfigured(f"{name} must start with {' or '.join(prefixes)}.")
    return value


def server_url(name: str, *schemes: str) -> SplitResult:
    """Parse the URL of one server. Every part is empty if the variable is not set."""
    value = _url(name, *schemes)
    with suppress(ValueError):
        parts = urlsplit(value)
        if not value or (parts.port != 0 and (parts.hostname or "redis" in parts.scheme)):
            return parts
    advice = "Check its host and port, and percent-encode any password."
    raise ImproperlyConfigured(f"{name} is malformed. {advice}")


def redis_url(name: str) -> str:
    """Return the URL with explicit TLS options, without which Celery verifies no certificate."""
    parts = server_url(name, "redis", "rediss")
    options = dict(parse_qsl(parts.query))
    # Celery takes any of these options as a wish for TLS, whatever the scheme.
    if parts.scheme != "rediss" and not any(option.startswith("ssl_") for option in options):
        return text(name)
    # Celery also knows these as CERT_REQUIRED and so on, but the Redis client does not.
    verify_mode = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if verify_mode not in ("required", "optional", "none"):
        raise ImproperlyConfigured(f"ssl_cert_reqs in {name} must be required, optional or none.")
    checks_name = _BOOLEANS.get(options.get("ssl_check_hostname", "true").lower())
    if checks_name is None:
        raise ImproperlyConfigured(f"ssl_check_hostname in {name} must be true or false.")
    options["ssl_cert_reqs"] = verify_mode
    options["ssl_check_hostname"] = str(checks_name and verify_mode != "none").lower()
    return f"rediss://{parts.netloc}{parts.path}?{urlencode(options, safe='/')}"


def public_url(name: str) -> SplitResult:
    """Parse the URL into an origin as browsers write it, and a path with no closing slash."""
    parts = server_url(name, "http", "https")
    if parts.query or parts.fragment or "@" in parts.netloc:
        raise ImproperlyConfigured(f"{name} takes a scheme, a host, a port and a path, no more.")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/*", parts.path, re.ASCII):
        raise ImproperlyConfigured(f"The path of {name} takes letters, digits and - . _ ~ only.")
    usual_port = ":443" if parts.scheme == "https" else ":80"
    netloc = parts.netloc.lower().removesuffix(usual_port)
    return parts._replace(netloc=netloc, path=parts.path.rstrip("/"))


def hosts(name: str) -> list[str]:
    for host in comma_list(name):
        if not re.fullmatch(r"\*|[\w.-]+|\[[0-9a-fA-F:.]+\]", host):
            problem = f"{name} must list host names with no scheme, port or path, not {host!r}."
            raise ImproperlyConfigured(f"{problem} `.example.com` stands for a whole domain.")
    return comma_list(name)


def networks(name: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(word, strict=False) for word in comma_list(name)]
    except ValueError as error:
        form = "addresses or networks, such as 10.0.0.0/8"
        raise ImproperlyConfigured(f"{name} must list {form}: {error}.") from error


def submitter_keys(name: str) -> tuple[str, ...]:
    """Parse a list of label or annotation keys. Unset, it has the defaults; `none` empties it."""
    keys = tuple(dict.fromkeys(comma_list(name)))
    if text(name).lower() == "none":
        return ()
    for key in keys:
        if key.lower() == "none" or not submitters.is_metadata_key(key):
            form = "label or annotation keys with commas, such as example.com/user,owner"
            raise ImproperlyConfigured(f"{name} must be none alone, or list {form}, not {key!r}.")
    if len(keys) > submitters.MAX_SUBMITTER_KEYS:
        raise ImproperlyConfigured(f"{name} takes at most {submitters.MAX_SUBMITTER_KEYS} keys.")
    return keys or submitters.DEFAULT_SUBMITTER_KEYS


def oidc_client() -> dict[str, Any] | None:
    """Return the OpenID Connect client in the form that allauth takes, if one is set up."""
    issuer = server_url("QUEUEDECK_OIDC_ISSUER", "https", "http")
    client_id, secret = text("QUEUEDECK_OIDC_CLIENT_ID"), text("QUEUEDECK_OIDC_CLIENT_SECRET")
    scopes = text("QUEUEDECK_OIDC_SCOPES", "profile email").replace(",", " ").split()
    name = text("QUEUEDECK_OIDC_NAME", "single sign-on")
    if not (issuer.scheme or client_id or secret):
        return None
    if not (issuer.scheme and client_id):
        needed = "QUEUEDECK_OIDC_ISSUER and QUEUEDECK_OIDC_CLIENT_ID"
        raise ImproperlyConfigured(f"Single sign-on needs both {needed}.")
    # Only TLS shows that an ID token comes from the provider.
    if issuer.scheme == "http" and issuer.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ImproperlyConfigured("QUEUEDECK_OIDC_ISSUER must be https://, except on loopback.")
    url, scopes = issuer.geturl().rstrip("/"), list(dict.fromkeys(["openid", *scopes]))
    client = {"provider_id": "oidc", "name": name, "client_id": client_id, "secret": secret}
    return {**client, "settings": {"server_url": url, "oauth_pkce_enabled": True, "scope": scopes}}


def named_files(name: str) -> dict[str, str]:
    pairs = [word.partition("=") for word in comma_list(name)]
    files = {key.strip(): path.strip() for key, _, path in pairs}
    if len(files) < len(pairs) or not all([*files, *files.values()]):
        raise ImproperlyConfigured(f"{name} must list NAME=FILE, each name once.")
    return files


def named_contexts(name: str) -> dict[str, str]:
    """Parse `name=context,context` into contexts by cluster name."""
    pairs = [word.split("=", 1) for word in comma_list(name)]
    contexts = {pair[0].strip(): pair[-1].strip() for pair in pairs}
    if len(set(contexts.values())) < len(pairs) or not all([*contexts, *contexts.values()]):
        raise ImproperlyConfigured(f"{name} must list CONTEXT or NAME=CONTEXT, each once.")
    return contexts


def by_cluster(name: str, pattern: str, form: str) -> dict[str, str]:
    """Parse `value,cluster=value` into values by cluster name. The empty name has the default."""
    pairs = [word.rpartition("=") for word in comma_list(name)]
    values = {cluster.strip(): value.strip() for cluster, _, value in pairs}
    if len(values) < len(pairs) or not all(map(re.compile(pattern).fullmatch, values.values())):
        rule = f"{name} must list VALUE or CLUSTER=VALUE, each cluster once."
        raise ImproperlyConfigured(f"{rule} A value is {form}.")
    return values


def urls_by_cluster(name: str) -> dict[str, str]:
    """Parse `url,cluster=url` like `by_cluster`. A URL may have commas, `=` and a password."""
    entries = re.split(r"[\s,]+(?=(?:[^\s,=@]+(?:@[^\s,=/]+)?\s*=\s*)?https?://)", text(name))
    urls: dict[str, str] = {}
    for entry in filter(None, (entry.strip(", ") for entry in entries)):
        match = re.fullmatch(r"(?:(?!https?://)([^\s=]+)\s*=\s*)?(https?://\S+)", entry)
        if not match or (match[1] or "") in urls:
            form = "URL or CLUSTER=URL, each cluster once. A URL starts with http:// or https://"
            raise ImproperlyConfigured(f"{name} must list {form}.")
        if not _is_well_formed(match[2]):
            advice = "Check its host and port, and percent-encode any password."
            raise ImproperlyConfigured(f"{name} is malformed. {advice}")
        urls[match[1] or ""] = match[2]
    return urls


def _is_well_formed(url: str) -> bool:
    """Tell whether a URL has a host, and no password that a / or # in it has cut short."""
    with suppress(ValueError):
        parts = urlsplit(url)
        has_host = parts.port != 0 and re.fullmatch(r"[\w.:-]+", parts.hostname or "", re.ASCII)
        return bool(has_host) and "@" not in parts.path + parts.query + parts.fragment
    return False


def selectors_by_cluster(name: str) -> dict[str, str]:
    """Parse `{matchers},cluster={matchers}` like `by_cluster`. The matchers are PromQL's."""
    matcher = r"""\s*[a-zA-Z_]\w*\s*(?:=|!=|=~|!~)\s*(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')\s*"""
    entry = re.compile(rf"(?:([^\s,={{]+)\s*=\s*)?(\{{{matcher}(?:,{matcher})*,?\}})[\s,]*")
    entries = entry.findall(text(name))
    if entry.sub("", text(name)) or len(dict(entries)) < len(entries):
        form = '{label="value"} or CLUSTER={label="value"}, each cluster once'
        raise ImproperlyConfigured(f"{name} must list {form}.")
    return dict(entries)


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"QUEUEDECK_HOME must be a writable folder: {error}") from error
    return path


def stored_secret(path: Path) -> str:
    """Return the secret, which the first run makes. Processes that start together get the same."""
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
    """Return Django's database settings for DATABASE_URL, or else for the SQLite file."""
    address = _url("DATABASE_URL", "postgres", "postgresql", "sqlite")
    config: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": sqlite_file}
    if address:
        try:
            config = _env.db_url_config(address)
        except ValueError as error:
            problem = "DATABASE_URL is malformed. Percent-encode its password."
            raise ImproperlyConfigured(problem) from error
    if config["ENGINE"].endswith("sqlite3"):
        # Readers never wait, and a writer waits its turn instead of failing half-way.
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
        options = {"init_command": pragmas, "transaction_mode": "IMMEDIATE", "timeout": 60}
    else:
        config["ENGINE"] = "dashboard.database.postgresql"
        options = {"connect_timeout": 10}
    options |= config.get("OPTIONS", {})
    return config | {"OPTIONS": options, "CONN_MAX_AGE": 300, "CONN_HEALTH_CHECKS": True}
