"""Fakes a kubeconfig's exec plugin, whose behaviour a test changes between runs."""

import json
import sys
from pathlib import Path

API = "client.authentication.k8s.io/v1"

_PROGRAM = """\
#!{python} -S
import json, os, pathlib, sys, time
here = pathlib.Path(__file__).parent
run = dict(pid=os.getpid(), args=sys.argv[1:], env=dict(os.environ))
with (here / "runs").open("a") as runs:
    print(json.dumps(run), file=runs)
exec((here / "behaviour").read_text())
"""


class FakePlugin:
    def __init__(self, folder):
        self.folder = folder / "plugin"
        self.folder.mkdir()
        self.path = self.folder / "sign-in"
        self.path.write_text(_PROGRAM.format(python=sys.executable))
        self.path.chmod(0o700)
        (self.folder / "runs").touch()

    def put_in(self, kubeconfig, **fields):
        """Put the plugin in place of the first user's credentials."""
        config = json.loads(Path(kubeconfig).read_text())
        command = {"apiVersion": API, "command": str(self.path), "interactiveMode": "IfAvailable"}
        config["users"][0]["user"] = {"exec": command | fields}
        Path(kubeconfig).write_text(json.dumps(config))

    def does(self, *lines):
        (self.folder / "behaviour").write_text("\n".join(lines))

    def gives(self, **status):
        self.does(printing(**status))

    @property
    def runs(self):
        return list(map(json.loads, (self.folder / "runs").read_text().splitlines()))


def printing(**status):
    answer = json.dumps({"apiVersion": API, "kind": "ExecCredential", "status": status})
    return f"print({answer!r}, flush=True)"
