"""Stands in for the kubelet: a pod's containers are local processes, and its volumes folders."""

import base64
import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import urllib3

from tests.support.processes import BIN, ROOT, free_port, running, until

# Queuedeck looks for the service account at a fixed path.
_SITE_CUSTOMIZE = """\
import pathlib
from dashboard.kube import credentials
credentials.SERVICE_ACCOUNT = pathlib.Path({folder!r})
"""


class Pod:
    def __init__(self, release, template, folder):
        release.admit(template)
        self.release, self.spec, self.port = release, template["spec"], free_port()
        (self.container,) = self.spec["containers"]
        self.folder = Path(tempfile.mkdtemp(prefix=self.container["name"], dir=folder))
        self.log, self.read_only = self.folder / "log", self.folder / "root"
        self.read_only.mkdir()
        self.volumes = {volume["name"]: self._volume(volume) for volume in self.spec["volumes"]}
        self._mount_service_account()

    @contextmanager
    def started(self):
        """Afterwards it must end by itself, and have written only to its volumes."""
        for container in self.spec.get("initContainers", ()):
            self.run(container=container)
        local = {"0.0.0.0": "127.0.0.1"} | {
            str(port["containerPort"]): self.port for port in self.container.get("ports", ())
        }
        command = [local.get(word, word) for word in self.container["command"]]
        with running(command, self.log, **self._options(self.container)) as process:
            yield self
            process.terminate()
            assert process.wait(self.spec["terminationGracePeriodSeconds"]) == 0
        assert list(self.read_only.iterdir()) == []

    def run(self, *command, container=None, check=True):
        """Run a command as `kubectl exec` does. With no command, run the container's own."""
        container = container or self.container
        done = subprocess.run(
            command or container["command"],
            capture_output=True,
            text=True,
            timeout=120,
            **self._options(container),
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def passes(self, probe):
        found = self.container[f"{probe}Probe"]
        if "exec" in found:
            return self.run(*found["exec"]["command"], check=False).returncode == 0
        (port,) = (
            port for port in self.container["ports"] if port["name"] == found["httpGet"]["port"]
        )
        return self.get(found["httpGet"]["path"], f"10.1.2.3:{port['containerPort']}").status == 200

    def wait_until_ready(self):
        until(lambda: self.passes("readiness"))

    def get(self, path, host, token=""):
        """Send a GET from loopback, whatever name or address the request bears."""
        headers = {"Host": host} | ({"Authorization": f"Bearer {token}"} if token else {})
        url = f"http://127.0.0.1:{self.port}{path}"
        return urllib3.request("GET", url, headers=headers, retries=False, timeout=60)

    def _volume(self, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        if claim:
            self.release.call("GET", f"persistentvolumeclaims/{claim}")
        folder = self.folder.with_name(claim) if claim else self.folder / volume["name"]
        folder.mkdir(exist_ok=True)
        for source in volume.get("projected", {}).get("sources", ()):
            for item in source["secret"]["items"]:
                text = self._secret(source["secret"]["name"], item["key"])
                (folder / item["path"]).write_text(text)
        return folder

    def _mount_service_account(self):
        self._cluster = {}
        if self.spec["automountServiceAccountToken"]:
            plane, token = self.release.plane, self.folder / "token"
            token.write_text(self.release.token(self.spec["serviceAccountName"]))
            (self.folder / "ca.crt").write_bytes(plane.certificate.read_bytes())
            (self.folder / "sitecustomize.py").write_text(
                _SITE_CUSTOMIZE.format(folder=str(self.folder))
            )
            self._cluster = {
                "KUBERNETES_SERVICE_HOST": "127.0.0.1",
                "KUBERNETES_SERVICE_PORT": plane.url.rpartition(":")[2],
            }

    def _secret(self, name, key):
        return base64.b64decode(self.release.call("GET", f"secrets/{name}")["data"][key]).decode()

    def _options(self, container):
        mounts = {
            mount["mountPath"]: self.volumes[mount["name"]] for mount in container["volumeMounts"]
        }
        mounted = re.compile(rf"(?<![^=])({'|'.join(mounts)})\b")
        environment = self._cluster | {
            "PATH": f"{BIN}{os.pathsep}{os.defpath}",
            "PYTHONPATH": f"{self.folder}{os.pathsep}{ROOT}",
            "HOME": str(self.read_only),
            "TMPDIR": str(mounts["/tmp"]),
        }
        for variable in container["env"]:
            environment[variable["name"]] = (
                self._secret(**variable["valueFrom"]["secretKeyRef"])
                if "valueFrom" in variable
                else mounted.sub(lambda path: str(mounts[path[0]]), variable["value"]).replace(
                    "$$", "$"
                )
            )
        return {"env": environment, "cwd": self.read_only}
