"""Runs a kubeconfig's exec plugin. The `kubernetes` client would wait for it for ever, and go on
as nobody if it failed."""

import atexit
import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import IO, Any

import msgspec
from msgspec import Struct

from dashboard.kube.errors import NotConfigured, one_line
from dashboard.kube.kinds import Time

_MOST_OUTPUT = 1 << 20

_running: set[int] = set()


class _Variable(Struct, frozen=True):
    name: str
    value: str = ""


class Credential(Struct, rename="camel", frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Time | None = None


class _Answer(Struct):
    status: Credential


class Plugin(Struct, rename="camel", frozen=True):
    """The `exec` of a kubeconfig's user."""

    command: str
    api_version: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False

    def run(self, cluster: dict[str, Any], timeout: float) -> Credential:
        if self.interactive_mode == "Always":
            raise self._error("needs a terminal, which a poller cannot give it.")
        spec = {"interactive": False} | ({"cluster": cluster} if self.provide_cluster_info else {})
        request = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        environment = os.environ | {each.name: each.value for each in self.env or ()}
        # Files, since a pipe would stay open while any process that it started lives on.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = self._start(
                environment | {"KUBERNETES_EXEC_INFO": json.dumps(request)}, output, errors
            )
            _running.add(process.pid)
            try:
                status = process.wait(timeout)
            except subprocess.TimeoutExpired as error:
                _end(process.pid)
                process.wait()
                raise self._error(
                    f"did not finish within {timeout:g} s, and was ended. If it waits for you to "
                    "sign in, run `kubectl auth whoami` first. If it is only slow, raise "
                    f"QUEUEDECK_TIMEOUT_SECONDS. {_said(errors)}"
                ) from error
            finally:
                _running.discard(process.pid)
            if status:
                raise self._error(
                    f"failed with status {status}. Sign in to the cluster again. {_said(errors)}"
                )
            output.seek(0)
            return self._credential(output.read(_MOST_OUTPUT))

    def _start(
        self, environment: dict[str, str], output: IO[bytes], errors: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [self.command, *(self.args or ())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=environment,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            hint = one_line(self.install_hint) or "Install it on the PATH of what polls."
            raise self._error(f"was not found. {hint}") from error
        except (OSError, ValueError) as error:
            raise self._error(f"cannot be run ({error}).") from error

    def _credential(self, output: bytes) -> Credential:
        """The output is secret, so no message quotes it."""
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            found = msgspec.json.decode(output, type=_Answer).status
            has_certificate = found.client_certificate_data and found.client_key_data
            if (
                (found.token or has_certificate)
                and found.token.isascii()
                and found.token.isprintable()
            ):
                return found
        raise self._error("gave no credentials. `kubectl auth whoami` may tell why.")

    def _error(self, problem: str) -> NotConfigured:
        return NotConfigured(f"The kubeconfig's sign-in command, {self.command}, {problem}".strip())


def _said(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.tell() - 500))
    words = one_line(errors.read().decode(errors="replace"))
    return f"It said: {words}" if words else ""


def _end(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


@atexit.register
def _end_all() -> None:
    for group in list(_running):
        _end(group)
