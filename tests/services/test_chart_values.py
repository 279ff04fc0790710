"""Tests what the chart renders from its values, and which values it refuses."""

import shutil
import tomllib

import pytest
import yaml

from tests.support.acting import closing_policies
from tests.support.chart import CHART, ON_POSTGRES, OURS, helm, of_kind, pod_templates, render
from tests.support.processes import ROOT

pytestmark = pytest.mark.services

LAB = {"name": "lab", "kubeconfig": {"name": "lab"}}
PROXY_PODS = {"podSelector": {"matchLabels": {"app": "oauth2-proxy"}}}
PROXY = {
    "trustedProxies": ["10.244.0.0/16"],
    "proxySignIn": {"userHeader": "X-Forwarded-User", "from": [PROXY_PODS]},
}
INGRESS = {"ingress": {"enabled": True, "tlsSecret": "tls"}}


def environment(template):
    variables = template["spec"]["containers"][0]["env"]
    return {
        variable["name"]: variable.get("value") or variable["valueFrom"] for variable in variables
    }


@pytest.mark.parametrize("values", [{}, ON_POSTGRES], ids=["sqlite", "postgresql"])
def test_it_passes_lint(values):
    done = helm("lint", "--strict", CHART, values=values)

    assert done.returncode == 0, done.stdout


def test_with_no_values_it_is_one_pod_of_this_release_on_sqlite():
    objects = render(None)

    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (web,) = of_kind(objects, "Deployment")
    assert sorted(manifest["kind"] for manifest in objects) == [
        *("ClusterRole", "ClusterRoleBinding", "Deployment"),
        *("PersistentVolumeClaim", "Service", "ServiceAccount"),
    ]
    assert (web["spec"]["replicas"], web["spec"]["strategy"]) == (1, {"type": "Recreate"})
    assert web["spec"]["template"]["spec"]["containers"][0]["image"] == f"queuedeck:{version}"


def test_each_pod_is_confined_and_gets_only_the_credentials_that_it_uses():
    secrets = ON_POSTGRES["secrets"] | {"metricsToken": OURS}
    objects = render(
        ON_POSTGRES | {"secrets": secrets, "clusters": [LAB], "worker": {"replicas": 3}}
    )

    pods = pod_templates(objects)
    assert {
        name: (
            pod["spec"]["automountServiceAccountToken"],
            any("projected" in volume for volume in pod["spec"]["volumes"]),
            "QUEUEDECK_METRICS_TOKEN" in environment(pod),
        )
        for name, pod in pods.items()
    } == {
        "web": (True, True, True),
        "worker": (True, True, False),
        "beat": (False, False, False),
        "migration": (False, False, False),
    }
    for pod in (
        template["spec"] for template in [*pods.values(), *pod_templates(render({})).values()]
    ):
        assert pod["enableServiceLinks"] is False
        for container in pod["containers"] + pod.get("initContainers", []):
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert set(container["resources"]) == {"requests", "limits"}
    beat = next(
        manifest for manifest in objects if manifest["metadata"]["name"] == "queuedeck-beat"
    )["spec"]
    assert (beat["replicas"], beat["strategy"]) == (1, {"type": "Recreate"})
    assert of_kind(objects, "Secret", "PersistentVolumeClaim") == []


def test_only_the_deployments_that_are_named_may_be_read():
    values = {"kueue": {"deployment": "none"}, "volcano": {"deployment": "batch/lab-scheduler"}}

    (role,) = of_kind(render(values), "ClusterRole")

    rules = [rule for rule in role["rules"] if "deployments" in rule["resources"]]
    assert [(rule["resourceNames"], rule["verbs"]) for rule in rules] == [
        (["lab-scheduler"], ["get"])
    ]


def test_values_reach_the_settings_as_typed():
    values = {
        "ownCluster": {"enabled": False},
        "clusters": [LAB | {"volcano": {"configMap": "batch/own"}}, LAB | {"name": "123"}],
        "kueue": {"deployment": "batch/own-controller-manager", "configMap": "batch/own-config"},
        "accessContact": 'Ask "ops": #batch,\n{{ not }} $(DATABASE_URL)',
        "oidc": {"issuer": "https://id.example.com", "clientId": "007", "groupsClaim": "roles"},
        "adminGroups": ["Platform team", "/sre"],
        "submitterKeys": ["example.com/user", "owner"],
    }

    objects = render(values)

    web = pod_templates(objects)["web"]
    assert environment(web).items() >= {
        ("QUEUEDECK_KUBECONFIGS", "lab=/kubeconfigs/lab,123=/kubeconfigs/123"),
        ("QUEUEDECK_VOLCANO_CONFIGMAP", "volcano-system/volcano-scheduler-configmap,lab=batch/own"),
        ("QUEUEDECK_KUEUE_CONFIGMAP", "batch/own-config"),
        ("QUEUEDECK_KUEUE_DEPLOYMENT", "batch/own-controller-manager"),
        ("QUEUEDECK_ACCESS_CONTACT", 'Ask "ops": #batch,\n{{ not }} $$(DATABASE_URL)'),
        ("QUEUEDECK_OIDC_CLIENT_ID", "007"),
        ("QUEUEDECK_OIDC_GROUPS_CLAIM", "roles"),
        ("QUEUEDECK_ADMIN_GROUPS", "Platform team,/sre"),
        ("QUEUEDECK_SUBMITTER_KEYS", "example.com/user,owner"),
    }
    assert "QUEUEDECK_CONTEXTS" not in environment(web)
    assert not web["spec"]["automountServiceAccountToken"]
    assert of_kind(objects, "ClusterRole") == []


@pytest.mark.parametrize(
    ("url", "path"),
    [("https://example.com", "/"), ("https://Example.com:8443/tools/queues/", "/tools/queues")],
)
def test_the_ingress_follows_the_url(url, path):
    (ingress,) = of_kind(render(INGRESS | {"url": url}), "Ingress")

    (rule,) = ingress["spec"]["rules"]
    assert (rule["host"], rule["http"]["paths"][0]["path"]) == ("example.com", path)
    assert ingress["spec"]["tls"] == [{"hosts": ["example.com"], "secretName": "tls"}]


@pytest.mark.parametrize(
    ("served", "chosen", "version"),
    [
        ([], "auto", "v1beta2"),
        (["v1beta1"], "auto", "v1beta1"),
        (["v1beta1", "v1beta2"], "auto", "v1beta2"),
        ([], "v1beta1", "v1beta1"),
    ],
)
def test_the_closing_policies_are_the_files_for_the_kueue_that_is_served(served, chosen, version):
    flags = (f"--api-versions=kueue.x-k8s.io/{version}" for version in served)

    objects = render({"closingPolicies": {"enabled": True, "kueueApi": chosen}}, *flags)

    wanted = closing_policies()
    for policy in of_kind(wanted, "ValidatingAdmissionPolicy"):
        policy["spec"]["paramKind"]["apiVersion"] = f"kueue.x-k8s.io/{version}"
    found = of_kind(objects, "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
    assert sorted(found, key=str) == sorted(wanted, key=str)


def test_prometheus_gets_the_token_and_the_alerts_with_their_own_templates(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    rule = {"alert": "Down", "expr": "up == 0", "annotations": {"summary": "{{ $labels.job }}"}}
    alerts = {"groups": [{"name": "queuedeck", "rules": [rule]}]}
    (chart / "alerts.yaml").write_text(yaml.safe_dump(alerts))
    values = {
        "secrets": {"metricsToken": OURS},
        "serviceMonitor": {"enabled": True},
        "prometheusRule": {"enabled": True, "labels": {"release": "watcher"}},
    }

    objects = {manifest["kind"]: manifest for manifest in render(values, chart=chart)}

    rules, monitor, service = map(objects.get, ("PrometheusRule", "ServiceMonitor", "Service"))
    (endpoint,) = monitor["spec"]["endpoints"]
    assert (rules["spec"], rules["metadata"]["labels"]["release"]) == (alerts, "watcher")
    assert endpoint["authorization"]["credentials"] == {"name": "queuedeck", "key": "metrics-token"}
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )


def test_each_prometheus_gets_only_its_own_token_and_ca():
    shared = {"url": "https://thanos", "selector": '{cluster="$cluster"}'}
    shared |= {"useServiceAccountToken": True, "caConfigMap": {"name": "service-ca"}}
    own = {"url": "https://lab/a=b", "tokenSecret": {"name": "lab-token"}}

    pods = pod_templates(
        render(ON_POSTGRES | {"prometheus": shared, "clusters": [LAB | {"prometheus": own}]})
    )

    account = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    assert environment(pods["worker"]).items() >= {
        ("QUEUEDECK_PROMETHEUS_URL", "https://thanos,lab=https://lab/a=b"),
        ("QUEUEDECK_PROMETHEUS_SELECTOR", '{cluster="$$cluster"}'),
        ("QUEUEDECK_PROMETHEUS_TOKEN_FILE", f"in-cluster={account},lab=/prometheus/lab.token"),
        ("QUEUEDECK_PROMETHEUS_CA_FILE", "in-cluster=/prometheus/in-cluster.crt"),
    }
    worker, beat = (
        {volume["name"]: volume for volume in pods[name]["spec"]["volumes"]}
        for name in ("worker", "beat")
    )
    assert worker["prometheus"]["projected"]["sources"] == [
        {
            "configMap": {
                "name": "service-ca",
                "items": [{"key": "ca.crt", "path": "in-cluster.crt"}],
            }
        },
        {"secret": {"name": "lab-token", "items": [{"key": "token", "path": "lab.token"}]}},
    ]
    assert "prometheus" not in beat
    assert "QUEUEDECK_PROMETHEUS_URL" in environment(pods["beat"])


def test_only_the_proxy_may_connect_and_rbac_may_differ_by_cluster():
    own = {"enabled": False, "groupsPrefix": "lab:"}
    values = {"userRbac": {"enabled": True, "groupsPrefix": "oidc:"}}

    objects = render(PROXY | values | {"clusters": [LAB | {"userRbac": own}]})

    web = pod_templates(objects)["web"]
    assert environment(web).items() >= {
        ("QUEUEDECK_PROXY_USER_HEADER", "X-Forwarded-User"),
        ("QUEUEDECK_RBAC", "true,lab=false"),
        ("QUEUEDECK_RBAC_GROUPS_PREFIX", "oidc:,lab=lab:"),
    }
    (policy,) = (found["spec"] for found in of_kind(objects, "NetworkPolicy"))
    assert policy["ingress"] == [{"from": [PROXY_PODS], "ports": [{"port": "http"}]}]
    assert policy["podSelector"]["matchLabels"].items() <= web["metadata"]["labels"].items()
    assert "QUEUEDECK_RBAC" not in environment(pod_templates(render({}))["web"])


REFUSED = {
    "needs secrets.databaseUrl.name": {"database": "postgresql"},
    "needs secrets.secretKey.name": ON_POSTGRES
    | {"secrets": {"databaseUrl": OURS, "redisUrl": OURS}},
    "persistence.existingClaim is only": ON_POSTGRES | {"persistence": {"existingClaim": "old"}},
    "secrets.redisUrl is not used": {"secrets": {"redisUrl": OURS}},
    "web.replicas is above 1": {"web": {"replicas": 2}},
    "takes no tag": {"image": {"repository": "example.com:5000/queuedeck:1"}},
    "url takes http": {"url": "queues.example.com"},
    "ingress.enabled needs a url": INGRESS,
    "a url with a host name": INGRESS | {"url": "https://192.0.2.1"},
    "url is not https": INGRESS | {"url": "http://example.com"},
    "needs oidc.issuer and oidc.clientId": {"oidc": {"clientId": "queuedeck"}},
    "adminGroups are groups": {"adminGroups": ["ops"]},
    "proxySignIn needs trustedProxies": PROXY | {"trustedProxies": ["0.0.0.0/0"]},
    "proxySignIn.from is empty": PROXY | {"proxySignIn": {"userHeader": "X-User"}},
    "would lead past the proxy": PROXY | INGRESS | {"url": "https://example.com"},
    "does nothing without proxySignIn.userHeader": {"proxySignIn": {"groupsHeader": "X-Groups"}},
    "userRbac.enabled is for the users": {"userRbac": {"enabled": True}},
    "needs secrets.metricsToken.name": {"serviceMonitor": {"enabled": True}},
    "Set lookups.enabled": {"lookups": {"namespaces": ["ours"]}},
    "nothing to poll": {"ownCluster": {"enabled": False}},
    "the name lab, which is taken": {"clusters": [LAB], "ownCluster": {"name": "lab"}},
    "Use actions.enabled": {"extraEnv": [{"name": "QUEUEDECK_ALLOW_ACTIONS", "value": "1"}]},
    "Use secrets.databaseUrl": {"extraEnv": [{"name": "DATABASE_URL_FILE", "value": "/url"}]},
    "'action' not allowed": {"action": {"enabled": True}},
    "/actions/enabled": {"actions": {"enabled": "false"}},
    "/clusters/0/name": {"clusters": [LAB | {"name": "a,b"}]},
}


@pytest.mark.parametrize("message", REFUSED)
def test_incoherent_values_are_refused_by_name(message):
    done = helm("template", CHART, values=REFUSED[message])

    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
