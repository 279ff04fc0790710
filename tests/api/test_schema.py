"""schemathesis asks each endpoint what its schema allows, and what it does not."""

import pytest
import schemathesis
from django.contrib.auth.models import User
from django.core import signals
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from dashboard.accounts import tokens
from tests.support.organisation import organisation
from tests.support.routes import objects_of, parameters_of

EXAMPLES = 5  # For each endpoint, in each mode.
CHECKS = (
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


QUERIES = [{}, {"at": "now"}, {"period": "today"}, {"period": "today", "format": "csv"}]
BODIES = [
    {"namespace": "ours", "local_queue": "main", "requests": {"cpu": "2"}},
    {"namespace": "ours", "cluster_queue": "models", "requests": {"cpu": "900"}},
    {"cluster": "prod", "resource": "cpu", "price": 1.5, "from": "2040-01-01"},
    {"action": "set-quota", "resource": "cpu", "nominal": "1", "dry_run": True},
    *({"action": action, "dry_run": True} for action in ("drain", "deactivate", "undo")),
    *({"action": action, "reason": "why"} for action in ("pause", "cancel", "silence")),
]


@pytest.fixture
def operations(admin, settings, tmp_path):
    """Yield each operation of the schema, with the path parameters of the existing objects."""
    settings.ALLOWED_HOSTS = ["localhost", "testserver"]
    schema = schemathesis.openapi.from_dict(admin.get("/api/v1/schema/?format=json").json())
    schema.app = get_wsgi_application()
    found = []
    with organisation(admin, settings, tmp_path):
        for signal in signals.request_started, signals.request_finished:
            signal.disconnect(close_old_connections)  # As Django's test client does.
        for operation in (result.ok() for result in schema.get_all_operations()):
            route = operation.path.replace("{", "<").replace("}", ">")
            objects = objects_of(route) or [None]
            found.append((operation, [parameters_of(route, obj) for obj in objects]))
        yield found
    for signal in signals.request_started, signals.request_finished:
        signal.connect(close_old_connections)


@pytest.fixture
def check(admin):
    schemathesis.checks.load_all_checks()
    checks = [getattr(schemathesis.checks, name) for name in CHECKS]
    secret = tokens.create_token("test", User.objects.get(username="the-admin"), "fuzzing", 1)

    def run(case):
        case.headers = {"Authorization": f"Bearer {secret}", "Accept-Encoding": "identity"}
        case.cookies = {}
        answer = case.call()
        case.validate_response(answer, checks=checks)
        # 502 passes on the cluster's refusal.
        assert answer.status_code < 500 or answer.status_code == 502, case.as_curl_command()
        return answer.status_code

    return run


def test_what_each_endpoint_says_of_real_objects_is_as_in_the_schema(operations, check):
    unanswered = []
    for operation, objects in operations:
        takes = {parameter.name for parameter in operation.query}
        variants = (
            [{"body": body, "media_type": "application/json"} for body in BODIES]
            if operation.method == "post"
            else [{"query": query} for query in QUERIES if query.keys() <= takes]
        )
        statuses = {
            check(operation.Case(path_parameters=parameters, **variant))
            for parameters in objects[:: len(objects) // 5 + 1]
            for variant in variants
        }
        if not statuses & {200, 201, 204}:
            unanswered.append(operation.label)

    assert (len(operations) > 40, unanswered) == (True, [])


@pytest.mark.parametrize(
    "mode",
    [
        GenerationMode.POSITIVE,
        pytest.param(GenerationMode.NEGATIVE, marks=pytest.mark.also_on_postgresql),
    ],
)
def test_no_request_gets_a_500_or_an_answer_outside_the_schema(operations, check, mode):
    for operation, objects in operations:

        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=HealthCheck)
        @given(operation.as_strategy(mode), st.sampled_from([*objects, None]))
        def ask(case, parameters):
            case.path_parameters = parameters or case.path_parameters
            check(case)

        ask()


def test_a_method_outside_the_schema_is_described_or_refused(operations, admin):
    urls = {operation.path.format(**objects[0]) for operation, objects in operations}

    described = {
        (operation.method.upper(), operation.path.format(**objects[0]))
        for operation, objects in operations
    }
    others = {(method, url) for url in urls for method in ("PUT", "DELETE")} - described

    assert {admin.options(url).status_code for url in urls} == {200}
    assert {admin.generic(method, url).status_code for method, url in others} == {405}
