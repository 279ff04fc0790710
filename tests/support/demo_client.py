"""Sends plain requests to a simulated API server."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

import urllib3

from dashboard.demo.clusters import Controller
from dashboard.demo.server import ApiServer
from dashboard.demo.writes import JSON_PATCH, MERGE


def call(server, method, path, body=None, media_type=None):
    media_type = media_type or (JSON_PATCH if isinstance(body, list) else MERGE)
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": media_type}
    return urllib3.request(
        method, server.url + path, body=None if body is None else json.dumps(body), headers=headers
    )


@dataclass
class Demo:
    """Holds a demo cluster whose clock a test moves."""

    server: ApiServer
    controller: Controller
    now: datetime

    def get(self, path):
        answer = call(self.server, "GET", path)
        assert answer.status == 200, answer.data
        return answer.json()

    def send(self, path, body, media_type=None, method="PATCH"):
        """The controller sees it a second later."""
        answer = call(self.server, method, path, body, media_type)
        assert answer.status in (200, 201), answer.data
        self.wait(seconds=1)

    def wait(self, **length):
        self.now += timedelta(**length)
        self.controller.run_until(self.now)
