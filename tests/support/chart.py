"""Renders or installs the Helm chart with the real helm."""

import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import yaml

from tests.support.processes import ROOT, program, until

CHART = ROOT / "deploy"
OURS = {"name": "queuedeck"}
ON_POSTGRES = {
    "database": "postgresql",
    "secrets": {"databaseUrl": OURS, "redisUrl": OURS, "secretKey": OURS},
}


def helm(*arguments, values=None, kubeconfig="none"):
    """It sees none of the user's own settings or clusters."""
    given = [] if values is None else ["--values", "-"]
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(
            [program("helm"), *map(str, arguments), *given],
            input=json.dumps(values),
            env={"HOME": home, "KUBECONFIG": str(kubeconfig)},
            cwd=home,
            capture_output=True,
            text=True,
            timeout=300,
        )


def render(values, *flags, chart=CHART):
    done = helm("template", "queuedeck", chart, *flags, values=values)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.safe_load_all(done.stdout)))


def of_kind(objects, *kinds):
    return [manifest for manifest in objects if manifest["kind"] in kinds]


def pod_templates(objects):
    templates = (manifest["spec"]["template"] for manifest in of_kind(objects, "Deployment", "Job"))
    return {
        template["metadata"]["labels"]["app.kubernetes.io/component"]: template
        for template in templates
    }


class Release:
    """The release is named `queuedeck`, in a new namespace that enforces the restricted profile."""

    def __init__(self, plane, namespace):
        self.plane, self.namespace = plane, namespace
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        plane.call(
            "POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}}
        )
        # A controller's work, and none runs.
        self.call("POST", "serviceaccounts", {"metadata": {"name": "default"}})

    def call(self, method, path, body=None, api="api/v1"):
        return self.plane.call(method, f"/{api}/namespaces/{self.namespace}/{path}", body)

    def helm(self, *arguments, values=None):
        flags = "--namespace", self.namespace
        done = helm(*arguments, *flags, values=values, kubeconfig=self.plane.kubeconfig())
        assert done.returncode == 0, done.stderr
        return done.stdout

    def install(self, values, run_hook=None):
        """Install or upgrade. `run_hook` gets the pod template of the Job that helm waits for."""
        with ThreadPoolExecutor() as pool:
            arguments = "upgrade", "--install", "--reset-values", "queuedeck", CHART
            installed = pool.submit(self.helm, *arguments, values=values)
            if run_hook:
                until(lambda: installed.done() or self._jobs())
                for job in self._jobs():
                    run_hook(job["spec"]["template"])
                    self._complete(job)
            return installed.result()

    def deployments(self):
        found = self.call("GET", "deployments", api="apis/apps/v1")["items"]
        return [deployment | {"kind": "Deployment"} for deployment in found]

    def token(self, account="queuedeck"):
        return self.call("POST", f"serviceaccounts/{account}/token", {"spec": {}})["status"][
            "token"
        ]

    def add_secret(self, name, texts):
        self.call("POST", "secrets", {"metadata": {"name": name}, "stringData": texts})

    def admit(self, template):
        """Raise unless the server would take a pod of this template."""
        pod = template | {"metadata": template["metadata"] | {"name": "trial"}}
        self.call("POST", "pods?dryRun=All", pod)

    def _jobs(self):
        return self.call("GET", "jobs", api="apis/batch/v1")["items"]

    def _complete(self, job):
        at = job["metadata"]["creationTimestamp"]
        conditions = [
            {"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")
        ]
        status = {"startTime": at, "completionTime": at, "succeeded": 1, "conditions": conditions}
        path = f"jobs/{job['metadata']['name']}/status"
        self.call("PATCH", path, {"status": status}, api="apis/batch/v1")
