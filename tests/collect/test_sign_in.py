"""A kubeconfig's sign-in command may wait for a person who is not there."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier, Event

import pytest
import yaml

from dashboard.collect import lease
from dashboard.kube import sign_in
from dashboard.kube.errors import NoAnswer
from dashboard.models import Cluster
from tests.support import builders as b
from tests.support.dumps import workload

# Its token has expired, so the client runs it again for each request.
COMMAND = """
import json, pathlib, sys, time
runs, signed_in = map(pathlib.Path, sys.argv[1:3])
with runs.open("a") as log:
    log.write(".")
give_up = time.monotonic() + 30
while len(runs.read_text()) > int(sys.argv[3]) and not signed_in.exists():
    assert time.monotonic() < give_up
    time.sleep(0.05)
print(json.dumps({
    "apiVersion": "client.authentication.k8s.io/v1",
    "kind": "ExecCredential",
    "status": {"token": sys.argv[4], "expirationTimestamp": "2020-01-01T00:00:00Z"},
}))
"""


def sign_in_by_command(settings, folder, good_runs):
    """Gives the file that counts its runs, and the one that it waits for after the good ones."""
    runs, signed_in, path = folder / "runs", folder / "signed-in", Path(settings.KUBECONFIG)
    config = yaml.safe_load(path.read_text())
    token = config["users"][0]["user"]["token"]
    command = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-S", "-c", COMMAND, str(runs), str(signed_in), str(good_runs), token],
    }
    config["users"][0]["user"] = {"exec": command}
    path.write_text(yaml.safe_dump(config))
    return runs, signed_in


@pytest.mark.parametrize(
    ("good_runs", "all_runs"), [(0, 1), (1, 3)], ids=["on connecting", "on renewing the token"]
)
def test_a_waiting_sign_in_fails_the_poll_and_does_not_pile_up(
    fake, settings, tmp_path, good_runs, all_runs
):
    good = fake.poll().polled_at
    fake.store.delete(b.workload("waiting"))
    runs, signed_in = sign_in_by_command(settings, tmp_path, good_runs)
    settings.TIMEOUT_SECONDS = 2

    for _ in range(3):
        failed = fake.poll()

        assert "sign-in has not finished within 2 s" in failed.error
        assert (failed.polled_at, workload("waiting").state) == (good, "pending")
    assert len(runs.read_text()) == all_runs

    signed_in.touch()
    settings.TIMEOUT_SECONDS = 15

    assert (fake.poll().error, workload("waiting").state) == ("", "deleted")


def test_the_lease_is_renewed_during_a_slow_sign_in(fake, settings, tmp_path, monkeypatch):
    _, signed_in = sign_in_by_command(settings, tmp_path, good_runs=0)
    renew = lease.Lease.renew
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease.Lease, "renew", lambda self: (renew(self), signed_in.touch()))

    assert fake.poll().error == ""


def test_readers_share_one_sign_in_and_do_not_queue_for_their_own(monkeypatch):
    runs, all_wait, wait = [], Event(), sign_in.wait
    readers = Barrier(9, all_wait.set, timeout=10)
    monkeypatch.setattr(sign_in, "wait", lambda *given: (readers.wait(), wait(*given))[1])
    shared = sign_in.SignIn(lambda: (runs.append(all_wait.wait(10)), "token")[1])

    with ThreadPoolExecutor(9) as pool:
        tokens = list(pool.map(shared.result, [10] * 9))

    assert (tokens, runs) == (["token"] * 9, [True])


def test_a_closed_client_starts_no_sign_in(fake, settings, tmp_path):
    runs, _ = sign_in_by_command(settings, tmp_path, good_runs=2)
    with Cluster(context="prod").connect(budget=60) as client:
        pass

    with pytest.raises(NoAnswer):
        client.whoami()

    assert len(runs.read_text()) == 1
