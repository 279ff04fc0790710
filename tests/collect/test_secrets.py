"""A token file may change at any time, and no credential is ever shown."""

import json
import traceback
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import pytest

from dashboard.doctor.clusters import check_cluster
from dashboard.kube import discovery
from dashboard.kube.errors import KubeError, Unreachable
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster
from tests.support import builders as b
from tests.support.fake_cluster import refuse, send
from tests.support.listeners import Listener, RefusingProxy
from tests.support.plugin import FakePlugin, printing

SECRET = "x7Kq/2mZp+9vLw4RtB8nYc"
TOKEN = f"kubeconfig-u-abc:{SECRET}"


@pytest.fixture
def configure(fake, settings):
    def configure(user=None, **cluster):
        config = json.loads(fake.kubeconfig("prod"))
        config["clusters"][0]["cluster"] |= cluster
        if user:
            config["users"][0]["user"] = user
        Path(settings.KUBECONFIG).write_text(json.dumps(config))

    return configure


@pytest.fixture
def token_file(fake, configure, tmp_path):
    fake.token, path = TOKEN, tmp_path / "token"
    path.write_text(f"{TOKEN}\n")
    configure({"tokenFile": "token"})
    return path


def failure():
    with pytest.raises(KubeError) as caught, Cluster(context="prod").connect(60) as client:
        discovery.server_version(client)
    return caught.value


def test_a_token_file_may_end_in_a_newline(fake, token_file, caplog):
    assert (fake.poll().error, caplog.text) == ("", "")


def test_a_token_file_of_two_lines_is_named_and_not_quoted(fake, token_file, caplog):
    token_file.write_text(f"{TOKEN}\n{TOKEN}\n")

    error = fake.poll().error

    assert f"{token_file} has a line break" in error
    assert (SECRET[:6] in error + caplog.text, fake.requests) == (False, [])


def test_a_token_that_rotates_is_used_at_once(fake, token_file):
    def rotate(handler, proceed):
        fake.token, fake.faults = "third", {}
        token_file.write_text("third")
        proceed()

    with Cluster(context="prod").connect(60) as client:
        token_file.write_text("")  # It is being written, so the last token holds.
        discovery.server_version(client)
        fake.token = "second"
        token_file.write_text("second")
        discovery.server_version(client)
        assert len(fake.requests) == 2

        fake.faults["/version"] = rotate  # While the request is on its way.
        discovery.server_version(client)
        assert len(fake.requests) == 4


@pytest.mark.parametrize(
    "quoted",
    [
        TOKEN,
        TOKEN[20:-3],
        quote(TOKEN, safe=""),
        b64encode(TOKEN.encode()).decode(),
        b64encode(f"Bearer {TOKEN}".encode()).decode()[12:-4],
    ],
    ids=["whole", "a fragment", "percent-encoded", "base64", "base64 of the header"],
)
def test_a_server_that_quotes_the_token_is_quoted_without_it(fake, token_file, quoted):
    fake.faults["GET"] = refuse(401, f"The token <{quoted}> is unknown")

    assert "(401: The token <[hidden]> is unknown)" in fake.poll().error


def test_an_error_in_a_watch_is_quoted_without_the_token(fake, token_file):
    fake.poll()
    fake.put(b.workload("new"))
    event = {"type": "ERROR", "object": {"code": 500, "message": f"Lost {TOKEN}"}}
    fake.faults["watch=true"] = send(event)

    assert "(500: Lost [hidden])" in fake.poll().error


def test_a_traceback_has_no_token_that_came_back_in_place_of_an_answer(fake, token_file):
    fake.faults["GET"] = lambda handler, proceed: handler.wfile.write(f"{TOKEN}\r\n".encode())

    told = "".join(traceback.format_exception(failure()))

    assert ("BadStatusLine" in told, SECRET[:6] in told) == (True, False)


def test_a_short_password_is_hidden_too(fake, configure):
    configure({"username": "me", "password": "pw1"})
    fake.faults["GET"] = refuse(401, "Wrong: me:pw1, Basic bWU6cHcx")

    assert "Wrong: me:[hidden], Basic [hidden])" in str(failure())


def test_a_password_in_the_servers_address_is_not_shown(fake, configure):
    configure(server=fake.url.replace("//", f"//me:{quote(SECRET, safe='')}@"))
    fake.stop()

    assert fake.poll().error.startswith(f"Cannot reach {fake.url} (")


def test_a_proxy_that_refuses_is_named_without_its_password(configure):
    with Listener(RefusingProxy) as proxy:
        address = f"127.0.0.1:{proxy.port}"
        url = f"http://me:{quote(SECRET, safe='')}@{address}"
        configure(server="https://127.0.0.1:1", **{"proxy-url": url})

        error = failure()

    assert isinstance(error, Unreachable)
    assert f"proxy http://{address} (Tunnel connection failed: 407 Refused Basic [hidden])" in str(
        error
    )


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_proxy_that_is_down_is_named_without_its_password(configure, scheme):
    configure(**{"proxy-url": f"{scheme}://me:{quote(SECRET, safe='')}@127.0.0.1:1"})

    error = failure()

    assert isinstance(error, Unreachable)
    assert f"through the proxy {scheme}://127.0.0.1:1 (" in str(error)
    assert ("refused" in str(error), SECRET[:4] in str(error)) == (True, False)


def test_doctor_quotes_a_plugin_without_its_secrets(fake, settings, tmp_path):
    plugin = FakePlugin(tmp_path)
    plugin.put_in(
        settings.KUBECONFIG,
        args=["--client-secret=one", "--password", "two", "--region", "north"],
        env=[{"name": "AWS_SECRET_ACCESS_KEY", "value": "three"}],
    )
    said = f"one two three north {TOKEN} eyJhbGc.eyJzdWI.c2ln"
    plugin.does(printing(token=TOKEN), f"sys.exit({said!r})")

    # It closes the database connection of its thread.
    (check,) = in_thread(lambda: check_cluster(Cluster(context="prod"), "prod")).result()

    assert check.text.endswith("It said: [hidden] [hidden] [hidden] north [hidden] [hidden]")
