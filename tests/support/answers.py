"""Prints what the API and the charts answer about everything that is stored, as JSON.

It is a script for `queuedeck shell`, with the clock stopped at the time in NOW, so that two
databases with the same data give the same answers. TOKEN and SESSION are an admin's.
"""

import json
import os
from datetime import datetime
from unittest import mock

from django.test import Client

LISTS = ("cohorts", "cluster-queues", "local-queues", "workloads", "flavors")
LOGS = ("clusters", "findings", "audit", "changes", "access-changes")
REPORTS = ("usage", "waits", "outcomes")


def print_answers(moments):
    api = Client(
        SERVER_NAME="localhost", headers={"Authorization": f"Bearer {os.environ['TOKEN']}"}
    )
    browser = Client(SERVER_NAME="localhost")
    browser.cookies["queuedeck"] = os.environ["SESSION"]
    period, answers = f"from={moments[0]}&to={moments[-1]}", {}

    def get(url, client=api):
        response = client.get(url)
        assert response.status_code == 200, (url, response.status_code, response.content[:300])
        answers[url] = response.json()
        return answers[url]

    with mock.patch(
        "django.utils.timezone.now", return_value=datetime.fromisoformat(os.environ["NOW"])
    ):
        for name in (*LISTS, *LOGS):
            for row in get(f"/api/v1/{name}/?page_size=1000")["results"]:
                if url := row.get("url"):
                    get(url)
                if name in LISTS[:3]:
                    get(f"{url}history/?{period}")
                    get(f"{url}hours/?{period}")
                    get(f"{url.replace('/api/v1', '')}charts/?range=year", browser)
        for name in LISTS:
            for moment in moments:
                get(f"/api/v1/{name}/?page_size=1000&at={moment}")
        for name in REPORTS:
            get(f"/api/v1/reports/{name}/?{period}")
    print(json.dumps(answers))
