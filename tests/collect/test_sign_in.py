"""A kubeconfig's sign-in command may wait for a person who is not there."""

import sys
from pathlib import Path

import pytest
import yaml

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


@pytest.mark.parametrize("good_runs", [0, 1], ids=["on connecting", "on renewing the token"])
def test_a_waiting_sign_in_fails_the_poll_and_is_not_started_again(
    fake, settings, tmp_path, good_runs
):
    good = fake.poll().polled_at
    fake.store.delete(b.workload("waiting"))
    runs, signed_in, path = tmp_path / "runs", tmp_path / "signed-in", Path(settings.KUBECONFIG)
    config = yaml.safe_load(path.read_text())
    token = config["users"][0]["user"]["token"]
    command = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-S", "-c", COMMAND, str(runs), str(signed_in), str(good_runs), token],
    }
    config["users"][0]["user"] = {"exec": command}
    path.write_text(yaml.safe_dump(config))
    settings.TIMEOUT_SECONDS = 1

    for _ in range(2):
        failed = fake.poll()

        assert "sign-in has not finished within 1 s" in failed.error
        assert (failed.polled_at, workload("waiting").state) == (good, "pending")
    assert len(runs.read_text()) == good_runs + 1

    signed_in.touch()
    settings.TIMEOUT_SECONDS = 15

    assert (fake.poll().error, workload("waiting").state) == ("", "deleted")
