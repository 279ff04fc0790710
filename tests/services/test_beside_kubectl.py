"""kubectl and Queuedeck get the same files and environment, and the server sees the same."""

import json
import os
import subprocess
import sys
import tempfile
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import pytest
import urllib3
import yaml
from cryptography import x509

from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from dashboard.kube import discovery
from dashboard.kube.client import Client
from dashboard.kube.credentials import default_context
from dashboard.kube.errors import KubeError, NotConfigured
from dashboard.models import Workload
from tests.support import builders as b
from tests.support.certificates import AUTHORITY, LOOPBACK, SERVER, Certificate
from tests.support.dumps import workload
from tests.support.listeners import HttpProxy, Listener, RecordingHandler, SocksProxy
from tests.support.plugin import API, FakePlugin
from tests.support.processes import program, until

pytestmark = pytest.mark.services

ALICE = Certificate("alice", AUTHORITY)
WITH_TOKEN = {"Authorization": "Bearer t"}
# Go does not count this address as loopback, and yet a connection to it goes to loopback.
NOT_LOOPBACK = "0.0.0.0"


def request(**seen):
    return {"path": "/version", "Accept-Encoding": "gzip"} | seen


class Bench:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.paths = str(folder / "config")
        self.serve()

    def listen(self, handler, certificate=None, host="127.0.0.1"):
        tls = certificate and certificate.server_context(self.folder)
        return self._stack.enter_context(Listener(handler, tls, host))

    def serve(self, certificate=SERVER, host="127.0.0.1"):
        self.server = self.listen(RecordingHandler, certificate, host)

    def config(self, user=None, cluster=None, name="prod"):
        cluster = {
            "server": "https://127.0.0.1:PORT",
            "certificate-authority-data": AUTHORITY.data,
        } | (cluster or {})
        cluster["server"] = cluster["server"].replace("PORT", str(self.server.port))
        return {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user or {"token": "t"}}],
        }

    def write(self, user=None, cluster=None):
        return self.put("config", yaml.safe_dump(self.config(user, cluster)))

    def put(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def connect(self):
        return Client(self.paths, default_context(self.paths), timeout=30, budget=30)

    def kubectl(self, *arguments):
        done = subprocess.run(
            [program("kubectl"), *arguments],
            env=os.environ | {"KUBECONFIG": self.paths, "HOME": str(self.folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        print(done.stderr)
        return done.stdout

    def both_send(self, expected, proxy=None, proxy_saw=None):
        """Check that both send this identity. With None, neither may get a request through."""

        def queuedeck():
            with suppress(KubeError), self.connect() as client:
                discovery.server_version(client)

        for name, run in (("kubectl", partial(self.kubectl, "version")), ("ours", queuedeck)):
            run()
            assert self.server.seen == ([expected] if expected else []), name
            self.server.seen.clear()
            if proxy:
                assert proxy.seen == ([proxy_saw] if proxy_saw else []), name
                proxy.seen.clear()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)


class TestFiles:
    @pytest.mark.parametrize(
        "other",
        [
            "",
            "\n",
            "# Nothing yet.\n",
            "---\n",
            "{}",
            "apiVersion: v1\nkind: Config\nclusters: null\ncontexts: null\nusers: null\n"
            'current-context: ""\npreferences: {}\n',
            "users:\n- name: unused\n  user:\ncontexts:\n- name: unused\n",
        ],
    )
    def test_a_file_with_nothing_of_use_does_not_fail_the_list(self, bench, other):
        empty, real = bench.put("empty", other), bench.write()
        bench.paths = f"{empty}::{bench.folder / 'missing'}:{os.devnull}:{real}:{real}:{empty}:"

        bench.both_send(request(**WITH_TOKEN))

    def test_the_first_entry_of_a_name_wins_whole(self, bench):
        first = {"users": [{"name": "prod", "user": {"token": "t"}}]}
        last = bench.config(name="other", user={"token": "other"})
        second = bench.write({"token": "second", "as": "someone"})
        paths = bench.put("first", json.dumps(first)), second, bench.put("last", json.dumps(last))
        bench.paths = os.pathsep.join(map(str, paths))

        bench.both_send(request(**WITH_TOKEN))

    def test_a_relative_path_starts_at_the_file_that_has_the_entry(self, bench, monkeypatch):
        config = bench.config(
            {"tokenFile": "token", "client-certificate": "a.crt", "client-key": "none/../a.key"},
            {"certificate-authority-data": None, "certificate-authority": "ca.crt"},
        )
        bench.put("users/config", json.dumps({"users": config.pop("users")}))
        bench.put("clusters/config", json.dumps(config))
        bench.put("clusters/ca.crt", AUTHORITY.pem)
        for name, content in {"token": "t", "a.crt": ALICE.pem, "a.key": ALICE.key_pem}.items():
            bench.put(f"users/{name}", content)
        monkeypatch.chdir(bench.folder)
        bench.paths = "clusters/config:users/config"

        bench.both_send(request(**WITH_TOKEN, certificate="alice"))

    FORMS = (
        pytest.param(lambda text: text.encode("utf-8-sig"), id="BOM"),
        pytest.param(lambda text: text.encode("utf-16"), id="UTF-16"),
        pytest.param(lambda text: text.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(lambda text: text.replace("\n", "\t\n"), id="trailing tabs"),
        pytest.param(lambda text: json.dumps(yaml.safe_load(text), indent="\t"), id="JSON"),
        pytest.param(lambda text: f"---\n{text}---\nusers: 7\n", id="a second document"),
        pytest.param(lambda text: f"current-context: old\nusers: []\n{text}", id="repeated keys"),
        pytest.param(
            lambda text: "x: &x {token: t}\n" + text.replace("token: t", "<<: *x"), id="an anchor"
        ),
        pytest.param(lambda text: text.replace(": prod\n", ": 2024-01-31\n"), id="a date as name"),
        pytest.param(lambda text: text.replace(": prod\n", ": 12:30\n"), id="a time as name"),
        pytest.param(lambda text: text.replace(": prod\n", ": '123'\n"), id="a quoted number"),
        pytest.param(
            lambda text: text.replace("token: t", "token: t\n    exec:\n    tokenFile: ''"),
            id="blank fields",
        ),
        pytest.param(lambda text: text + "- null\n", id="a null user"),
        pytest.param(
            lambda text: text + "- {name: other, user: {exec: {args: [a, null]}}}\n",
            id="another user's null argument",
        ),
        pytest.param(
            lambda text: "a: &x old\nb: &x t\n" + text.replace("token: t", "token: *x"),
            id="a repeated anchor",
        ),
        pytest.param(
            lambda text: "a: !x [b]\n" + text.replace("token: t", "!x {token: !vault t}"),
            id="unknown tags",
        ),
    )

    @pytest.mark.parametrize("rewrite", FORMS)
    def test_a_file_is_read_however_it_was_saved(self, bench, rewrite):
        bench.put("config", rewrite(bench.write().read_text()))

        bench.both_send(request(**WITH_TOKEN))

    @pytest.mark.parametrize("letter", "yYnN")
    @pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
    def test_a_letter_is_a_boolean(self, bench, letter):
        cluster = {"certificate-authority-data": None, "insecure-skip-tls-verify": "LETTER"}
        bench.put("config", bench.write(cluster=cluster).read_text().replace("LETTER", letter))

        bench.both_send(request(**WITH_TOKEN) if letter in "yY" else None)
        assert bench.connect().server == f"https://127.0.0.1:{bench.server.port}"

    @pytest.mark.parametrize("name", ["123", "yes"])
    def test_a_name_that_is_no_text_is_refused(self, bench, name):
        bench.put("config", bench.write().read_text().replace(": prod\n", f": {name}\n"))

        assert bench.kubectl("config", "current-context") == ""
        with pytest.raises(NotConfigured, match="Expected `str`"):
            bench.connect()


def id_token(seconds_left):
    claims = json.dumps({"exp": int(time.time()) + seconds_left}).encode()
    return f"e30.{urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


class TestUsers:
    @pytest.mark.parametrize(
        ("user", "file", "sent"),
        [
            ({"tokenFile": "token"}, "kubeconfig-u:abc\n", "Bearer kubeconfig-u:abc"),
            ({"tokenFile": "token"}, " abc \r\n\r\n", "Bearer abc"),
            ({"tokenFile": "token", "token": "inline"}, "abc", "Bearer abc"),
            ({"tokenFile": "token", "token": "inline"}, "\n", "Bearer inline"),
            ({"tokenFile": "missing", "token": "inline"}, "", "Bearer inline"),
            ({"username": "me", "password": "pä:ss"}, "", "Basic bWU6cMOkOnNz"),
            ({"username": "me"}, "", "Basic bWU6"),
            ({"token": "t", "auth-provider": {"name": "oidc"}}, "", "Bearer t"),
        ],
    )
    def test_the_authorization_is_the_same(self, bench, user, file, sent):
        if "auth-provider" in user:
            config = {"idp-issuer-url": "https://127.0.0.1:1", "client-id": "kubectl"}
            user = user | {"auth-provider": {"name": "oidc", "config": config}}
        bench.put("token", file)
        bench.write(user)

        bench.both_send(request(Authorization=sent))

    def test_a_client_certificate_leaves_no_file_even_while_in_use(self, bench, monkeypatch):
        (scratch := bench.folder / "scratch").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(scratch))
        wrapped = "\n".join([ALICE.data[:64], ALICE.data[64:], ""])
        bench.write({"client-certificate-data": wrapped, "client-key-data": ALICE.key_data})

        bench.both_send(request(certificate="alice"))
        with bench.connect():
            assert list(scratch.iterdir()) == []

    @pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
    def test_a_plugin_may_print_yaml_and_null(self, bench, dump):
        status = {"token": "t", "clientKeyData": None}
        answer = dump({"apiVersion": API, "kind": "ExecCredential", "status": status})
        plugin = FakePlugin(bench.folder)
        plugin.does(f"print({answer!r})")
        plugin.put_in(bench.put("config", json.dumps(bench.config())), env=None, args=None)

        bench.both_send(request(**WITH_TOKEN))

    def test_a_null_argument_is_an_empty_one(self, bench):
        plugin = FakePlugin(bench.folder)
        plugin.gives(token="t")
        plugin.put_in(bench.put("config", json.dumps(bench.config())), args=[None, "a"])

        bench.both_send(request(**WITH_TOKEN))

        assert [run["args"] for run in plugin.runs] == [["", "a"], ["", "a"]]

    def oidc_user(self, bench, token):
        provider = bench.listen(RecordingHandler, SERVER)
        config = {
            "idp-issuer-url": f"https://127.0.0.1:{provider.port}",
            "idp-certificate-authority-data": AUTHORITY.data,
            "client-id": "kubectl",
            "client-secret": "the-secret",
            "refresh-token": "works-once",
            "id-token": token,
        }
        return provider, bench.write({"auth-provider": {"name": "oidc", "config": config}})

    def test_an_id_token_that_will_soon_expire_is_still_used(self, bench):
        token = id_token(120)
        provider, _ = self.oidc_user(bench, token)

        bench.both_send(request(Authorization=f"Bearer {token}"), provider)

    def test_only_kubectl_renews_an_id_token(self, bench):
        provider, path = self.oidc_user(bench, id_token(-60))
        before = path.read_bytes()

        with pytest.raises(NotConfigured, match="has expired") as caught:
            bench.connect()

        assert (provider.seen, bench.server.seen, path.read_bytes()) == ([], [], before)
        advised, *arguments = str(caught.value).split("`")[1].split()
        bench.kubectl(*arguments)
        assert (advised, provider.seen[0]["path"]) == (
            "kubectl",
            "/.well-known/openid-configuration",
        )


class TestServers:
    @pytest.mark.parametrize(
        ("cluster", "seen"),
        [
            ({"server": "https://localhost:PORT/"}, {}),
            ({"server": "HTTPS://LOCALHOST:PORT"}, {}),
            ({"server": "https://127.0.0.1:PORT/k8s/c-1/"}, {"path": "/k8s/c-1/version"}),
            ({"server": "https://127.0.0.1:PORT/admin@prod"}, {"path": "/admin@prod/version"}),
            ({"server": "https://localhost:PORT/a%40b"}, {"path": "/a@b/version"}),
            ({"server": "https://127.0.0.1:PORT/k8s?x=1"}, {"path": "/k8s/version"}),
            (
                {"server": "https://me:p%40ss@127.0.0.1:PORT"},
                {"Authorization": "Basic bWU6cEBzcw=="},
            ),
            ({"certificate-authority-data": None, "insecure-skip-tls-verify": True}, {}),
        ],
    )
    @pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
    def test_an_address_leads_to_the_same_request(self, bench, cluster, seen):
        bench.write(cluster=cluster)

        bench.both_send(request(**WITH_TOKEN | seen))

    def test_ipv6(self, bench):
        bench.serve(host="::1")
        bench.write(cluster={"server": "https://[::1]:PORT"})

        bench.both_send(request(**WITH_TOKEN))

    def test_an_address_with_no_scheme_is_plain_http_and_gets_no_token(self, bench):
        bench.serve(certificate=None)
        bench.write(cluster={"server": "localhost:PORT"})

        bench.both_send(request())

    def test_plain_http_needs_no_user(self, bench):
        bench.serve(certificate=None)
        config = bench.config(cluster={"server": "http://127.0.0.1:PORT"})
        bench.put("config", json.dumps(config | {"users": []}))

        bench.both_send(request())

    @pytest.mark.parametrize(("code", "requests"), [(429, 11), (503, 11), (403, 1)])
    def test_retry_after_is_obeyed_as_often(self, bench, code, requests):
        class Busy(RecordingHandler):
            def send_response(self, _):
                super().send_response(code)
                self.send_header("Retry-After", "0")

        bench.server = bench.listen(Busy, SERVER)
        bench.write()

        bench.kubectl("get", "--raw", "/version")
        assert len(bench.server.seen) == requests
        with bench.connect() as client, pytest.raises(KubeError):
            client.get(dict, "/version")
        assert len(bench.server.seen) == 2 * requests

    def test_compression_can_be_switched_off(self, bench):
        bench.write(cluster={"disable-compression": True})

        bench.kubectl("version")
        with bench.connect() as client:
            discovery.server_version(client)

        asked = ["gzip" in seen.get("Accept-Encoding", "") for seen in bench.server.seen]
        assert asked == [False, False]


class TestTrust:
    INTERMEDIATE = Certificate("intermediate", AUTHORITY, is_authority=True)
    BELOW_IT = Certificate("server", INTERMEDIATE, hosts=LOOPBACK)
    STRANGER = Certificate("stranger", is_authority=True)
    ELSEWHERE = Certificate("localhost", AUTHORITY, hosts=[x509.DNSName("api.invalid")])

    @pytest.mark.parametrize(
        ("served", "trusted", "is_accepted"),
        [
            (BELOW_IT, INTERMEDIATE.pem, True),
            (SERVER, SERVER.pem, True),
            (SERVER, STRANGER.pem + "# Főtanúsítvány\r\n".encode() + AUTHORITY.pem, True),
            (SERVER, STRANGER.pem, False),
            (ELSEWHERE, AUTHORITY.pem, False),
            (Certificate("localhost", AUTHORITY), AUTHORITY.pem, False),
        ],
        ids=["intermediate", "leaf", "bundle", "another CA", "another name", "only a common name"],
    )
    def test_the_same_certificates_are_accepted(self, bench, served, trusted, is_accepted):
        bench.serve(served)
        data = b64encode(trusted).decode()
        bench.write(
            cluster={"server": "https://localhost:PORT", "certificate-authority-data": data}
        )

        bench.both_send(request(**WITH_TOKEN) if is_accepted else None)

    @pytest.mark.parametrize(("name", "is_accepted"), [("api.invalid", True), ("x.invalid", False)])
    def test_tls_server_name_is_the_name_to_check(self, bench, name, is_accepted):
        bench.serve(self.ELSEWHERE)
        bench.write(cluster={"tls-server-name": name})

        bench.both_send(request(**WITH_TOKEN) if is_accepted else None)

    @pytest.mark.parametrize(
        ("own", "is_accepted"), [(None, True), (STRANGER.data, False)], ids=bool
    )
    def test_the_systems_roots_count_only_with_no_ca(self, bench, monkeypatch, own, is_accepted):
        monkeypatch.setenv("SSL_CERT_FILE", str(bench.put("roots", AUTHORITY.pem)))
        bench.write(cluster={"certificate-authority-data": own})

        bench.both_send(request(**WITH_TOKEN) if is_accepted else None)

    def test_no_authority_key_identifier_is_needed_on_python_3_13(self, bench, monkeypatch):
        """On an older Python, urllib3 is told that it is on 3.13, and so takes those defaults."""
        python = SimpleNamespace(**vars(sys) | {"version_info": max(sys.version_info[:3], (3, 13))})
        monkeypatch.setattr(urllib3.util.ssl_, "sys", python)
        by_default = urllib3.PoolManager(ca_cert_data=AUTHORITY.pem.decode(), retries=False)
        with pytest.raises(urllib3.exceptions.SSLError, match="Missing Authority Key Identifier"):
            by_default.request("GET", f"https://127.0.0.1:{bench.server.port}")
        bench.write()

        bench.both_send(request(**WITH_TOKEN))


class TestProxies:
    @pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
    @pytest.mark.parametrize(
        ("userinfo", "credentials"), [("", ""), ("corp%5Cme:p%40%3A%2F%C3%A4@", "corp\\me:p@:/ä")]
    )
    def test_proxy_url_wins_even_for_loopback(
        self, bench, monkeypatch, scheme, userinfo, credentials
    ):
        monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
        monkeypatch.setenv("NO_PROXY", "*")
        proxy = bench.listen(
            SocksProxy if scheme == "socks5" else HttpProxy, SERVER if scheme == "https" else None
        )
        url = f"{scheme}://{userinfo}127.0.0.1:{proxy.port}"
        bench.write(cluster={"server": "https://localhost:PORT", "proxy-url": url})

        bench.both_send(request(**WITH_TOKEN), proxy, ("localhost", credentials))

    def test_an_https_proxy_must_be_trusted(self, bench):
        proxy = bench.listen(HttpProxy, Certificate("stranger", hosts=LOOPBACK))
        bench.write(cluster={"proxy-url": f"https://me:secret@127.0.0.1:{proxy.port}"})

        bench.both_send(None, proxy)

    def test_a_request_without_tls_is_handed_to_the_proxy(self, bench):
        bench.serve(certificate=None)
        url = f"http://me:pass@127.0.0.1:{bench.server.port}"
        bench.write({"token": ""}, {"server": "http://127.0.0.1:1", "proxy-url": url})

        seen = {"path": "http://127.0.0.1:1/version", "Proxy-Authorization": "Basic bWU6cGFzcw=="}
        bench.both_send(request(**seen))

    @pytest.mark.parametrize(
        ("host", "environment", "is_used"),
        [
            ("127.0.0.1", {"HTTPS_PROXY": "http://PROXY"}, False),
            ("localhost", {"HTTPS_PROXY": "http://PROXY"}, False),
            (NOT_LOOPBACK, {"HTTPS_PROXY": "http://PROXY"}, True),
            (NOT_LOOPBACK, {"https_proxy": "PROXY", "HTTPS_PROXY": ""}, True),
            (NOT_LOOPBACK, {"HTTPS_PROXY": "PROXY", "https_proxy": "127.0.0.1:1"}, True),
            (NOT_LOOPBACK, {"HTTP_PROXY": "http://PROXY", "ALL_PROXY": "http://PROXY"}, False),
            (NOT_LOOPBACK, {"HTTPS_PROXY": "PROXY", "NO_PROXY": "a.invalid, 0.0.0.1/8"}, False),
            (NOT_LOOPBACK, {"HTTPS_PROXY": "PROXY", "NO_PROXY": "127.0.0.0/8,::/0,.0.0"}, True),
            (NOT_LOOPBACK, {"HTTPS_PROXY": "PROXY", "no_proxy": "0.0.0.0:PORT"}, False),
            (NOT_LOOPBACK, {"HTTPS_PROXY": "PROXY", "NO_PROXY": "0.0.0.0:1"}, True),
            (NOT_LOOPBACK, {"HTTPS_PROXY": "PROXY", "NO_PROXY": "a.invalid,*"}, False),
        ],
    )
    def test_the_environment_decides_otherwise(
        self, bench, monkeypatch, host, environment, is_used
    ):
        proxy = bench.listen(HttpProxy)
        for name, value in environment.items():
            value = value.replace("PORT", str(bench.server.port))
            monkeypatch.setenv(name, value.replace("PROXY", f"me:pass@127.0.0.1:{proxy.port}"))
        bench.write(cluster={"server": f"https://{host}:PORT"})

        bench.both_send(request(**WITH_TOKEN), proxy, (host, "me:pass") if is_used else None)

    @pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
    def test_a_real_api_server_is_listed_and_watched_through_one(
        self, bench, plane, settings, db, scheme
    ):
        proxy = bench.listen(
            SocksProxy if scheme == "socks5" else HttpProxy, SERVER if scheme == "https" else None
        )
        authorities = b64encode(plane.certificate.read_bytes() + AUTHORITY.pem).decode()
        bench.put("token", "admin\n")
        cluster = {
            "server": plane.url,
            "certificate-authority-data": authorities,
            "proxy-url": f"{scheme}://me:pass@127.0.0.1:{proxy.port}",
        }
        settings.KUBECONFIG = str(bench.write({"tokenFile": "token"}, cluster))
        polled = cluster_for(PollTarget("prod", "prod"))

        assert "the-cluster-admin" in bench.kubectl("auth", "whoami")
        proxy.seen.clear()
        assert (poll(polled), polled.error) == (True, "")
        plane.create(b.workload(scheme))
        until(lambda: poll(polled) and Workload.objects.filter(job_name=scheme).exists())

        assert (polled.error, workload(scheme).state) == ("", "pending")
        assert set(proxy.seen) == {("127.0.0.1", "me:pass")}
