"""Tests an exec plugin against a real kube-apiserver."""

import base64
import json
import subprocess
import tempfile

import pytest

from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from dashboard.kube import discovery
from dashboard.kube.errors import NotConfigured
from dashboard.models import Cluster
from tests.support.dumps import queue
from tests.support.plugin import FakePlugin
from tests.support.processes import program

pytestmark = pytest.mark.services


@pytest.fixture
def plugin(plane, settings, tmp_path):
    plugin, settings.KUBECONFIG = FakePlugin(tmp_path), str(plane.kubeconfig("plugin"))
    plugin.put_in(settings.KUBECONFIG, provideClusterInfo=True)
    return plugin


def certificate(plane, user, *, is_trusted=True):
    signer = "-CA server.crt -CAkey server.key" if is_trusted else ""
    command = f"""
        req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={user}
        -keyout {user}.key -out {user}.crt {signer}
    """
    subprocess.run(
        [program("openssl"), *command.split()], cwd=plane.folder, check=True, capture_output=True
    )
    return {
        "clientCertificateData": (plane.folder / f"{user}.crt").read_text(),
        "clientKeyData": (plane.folder / f"{user}.key").read_text(),
    }


def test_a_poll_signs_in_with_a_token_and_renews_a_rejected_one(plane, plugin, db):
    cluster = cluster_for(PollTarget("real", "real"))
    plugin.gives(token="revoked")
    poll(cluster)
    assert "rejected the credentials" in cluster.error

    plugin.gives(token="admin")
    poll(cluster)

    assert (cluster.error, queue("research").name, len(plugin.runs)) == ("", "research", 3)
    told = json.loads(plugin.runs[0]["env"]["KUBERNETES_EXEC_INFO"])["spec"]["cluster"]
    assert told["server"] == plane.url
    assert base64.b64decode(told["certificate-authority-data"]) == plane.certificate.read_bytes()


@pytest.mark.parametrize("first", ["certificate", "token"])
def test_a_renewed_certificate_is_used_at_once_and_leaves_no_key_behind(
    plane, plugin, monkeypatch, tmp_path_factory, first
):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    untrusted = certificate(plane, "stranger", is_trusted=False)
    plugin.gives(**(untrusted if first == "certificate" else {"token": "revoked"}))

    with Cluster(context="real").connect(budget=60) as client:
        plugin.gives(**certificate(plane, "renewed"))

        assert discovery.whoami(client) == "renewed"

    assert (len(plugin.runs), list(scratch.iterdir())) == (2, [])


def test_a_certificate_alone_is_no_sign_in_without_tls(plane, fake, settings, tmp_path):
    plugin = FakePlugin(tmp_path)
    plugin.put_in(settings.KUBECONFIG)
    plugin.gives(**certificate(plane, "someone"))

    with pytest.raises(NotConfigured, match="gave only a client certificate"):
        Cluster(context="prod").connect(budget=60)
