"""Runs an OpenID Connect provider on loopback."""

import base64
import hashlib
from contextlib import contextmanager
from threading import Thread

import flask
import oidc_provider_mock
import urllib3
from werkzeug.serving import make_server


class Provider:
    """Extends the library's provider, which ignores PKCE, to insist on it."""

    def __init__(self):
        self.app = oidc_provider_mock.app()
        self.app.before_request(self._check)
        self.challenges, self.answers = set(), {}
        self.server = make_server("127.0.0.1", 0, self.app, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def _check(self):
        request = flask.request
        if request.args.get("code_challenge_method") == "S256":
            self.challenges.add(request.args["code_challenge"])
        if request.path.endswith("/token"):
            digest = hashlib.sha256(request.form.get("code_verifier", "").encode()).digest()
            if base64.urlsafe_b64encode(digest).decode().rstrip("=") not in self.challenges:
                return {"error": "invalid_grant"}, 400
        return self.answers.get(request.path)

    def knows(self, subject, **claims):
        assert urllib3.request("PUT", f"{self.url}/users/{subject}", json=claims).status == 204

    def authorize(self, url, **form):
        """Return the URL that the browser is sent back to."""
        options = {"fields": form, "encode_multipart": False, "redirect": False}
        return urllib3.PoolManager().request("POST", url, **options).headers["Location"]

    @property
    def environment(self):
        return {
            "QUEUEDECK_OIDC_ISSUER": self.url,
            "QUEUEDECK_OIDC_CLIENT_ID": "queuedeck",
            "QUEUEDECK_OIDC_CLIENT_SECRET": "the-clients-secret",
            "QUEUEDECK_OIDC_NAME": "Example ID",
        }


@contextmanager
def providing():
    provider = Provider()
    Thread(target=provider.server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield provider
    finally:
        provider.server.shutdown()
        provider.server.server_close()
