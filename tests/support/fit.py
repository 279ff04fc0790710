"""Asks the fit check."""


def ask(client, **question):
    return client.post("/api/v1/fit/", question, content_type="application/json")


def fit(client, cpu, **more):
    answer = ask(
        client, **{"namespace": "ours", "local_queue": "main", "requests": {"cpu": cpu}} | more
    )
    assert answer.status_code == 200, answer.content
    return answer.json()
