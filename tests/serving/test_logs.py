import json
import logging
import sys

import pytest

from dashboard.logs import JsonFormatter, TextFormatter

HEX = "0123456789abcdef" * 4


def formatted(formatter, text):
    try:
        raise ValueError(text)
    except ValueError:
        record = logging.LogRecord("any", logging.ERROR, "", 1, "It\n%s", (text,), sys.exc_info())
    record.request = text
    return formatter().format(record)


@pytest.mark.parametrize("formatter", [TextFormatter, JsonFormatter])
@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("token qd_{}", HEX),
        ("Authorization: Bearer {}", "abcdefghijklmnop"),
        ("Invalid header value b'Bearer kubeconfig-u-abc:{}\\n'", "abcdef"),
        ("authorization: bearer {}", "abcdef"),
        ("?auth=Bearer%20{}", "abcdefghijklmnop"),
        ("{{'Proxy-Authorization': 'Basic {}'}}", "YWJjOmRlZg=="),
        ('{{"refresh-token": "{}"}}', "abcdef"),
        ("{{'clientKeyData': '{}'}}", "abcdef"),
        ("-----BEGIN EC PRIVATE KEY-----\nMHcC\n{}\n-----END EC PRIVATE KEY-----", "abc/def+"),
        ("socks5://user:with@{}@host:1080", "abcdef"),
        ("GET /sign-in/7/{}/", "cx1-abcdef"),
        ("/sign-in/sso/callback/?code={}&x=1", "abcdef"),
        ("redis://:{}@host/0", "abcdef"),
        ("postgres://user:{}@host/db", "abcdef"),
        ("an ID token {}", "eyJhbGc.eyJzdWI.c2ln"),
        ("got {}", "for-prometheus-alone"),
    ],
)
def test_no_line_has_a_secret(settings, formatter, form, secret):
    settings.METRICS_TOKEN = "for-prometheus-alone"

    line = formatted(formatter, form.format(secret))

    assert (secret in line, line.count("[hidden]")) == (False, 2)


def test_json_is_one_line_with_fixed_fields():
    line = formatted(JsonFormatter, "failed")

    fields = json.loads(line)
    assert (list(fields), fields["message"], "\n" in line) == (
        ["time", "level", "logger", "message", "exception"],
        "It\nfailed",
        False,
    )
