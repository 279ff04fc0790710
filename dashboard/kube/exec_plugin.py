"""Runs a kubeconfig's exec plugin. The `kubernetes` client would wait for it for ever, and go on
as nobody if it failed."""

import atexit
import os
import re
import shutil
import signal
import ssl
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import msgspec
from msgspec import Struct

from dashboard.kube.errors import NotConfigured, one_line
from dashboard.kube.kinds import Time

_MOST_OUTPUT = 1 << 20

_running: set[int] = set()


class PluginFailed(NotConfigured):
    """What the plugin `said` may be secret. It stays out of the message, which pages show."""

    def __init__(self, problem: str, said: str = "") -> None:
        super().__init__(f"{problem} `queuedeck doctor` shows what it said." if said else problem)
        self.problem = problem
        self.said = said


class _Variable(Struct, frozen=True):
    name: str
    value: str = ""


class Credential(Struct, rename="camel", frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Time | None = None

    @contextmanager
    def certificate_file(self) -> Iterator[str]:
        """With its key. TLS takes them only from a file."""
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".pem") as file:
            file.write(f"{self.client_certificate_data}\n{self.client_key_data}")
            file.flush()
            yield file.name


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
            raise self._error(
                "needs a terminal, which a poller cannot give it. If it can do without, set its "
                "interactiveMode to IfAvailable; else use a service account's token."
            )
        spec = {"interactive": False} | ({"cluster": cluster} if self.provide_cluster_info else {})
        request = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        environment = os.environ | {each.name: each.value for each in self.env or ()}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        # Files, since a pipe would stay open while any process that it started lives on.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = self._start(environment, output, errors)
            _running.add(process.pid)
            try:
                problem = _wait(process, timeout, output, errors)
            finally:
                if process.returncode is None:
                    _end(process.pid)
                    process.wait()
                _running.discard(process.pid)
            if problem:
                raise self._error(problem, _last_words(errors))
            output.seek(0)
            return self._credential(output.read(_MOST_OUTPUT), _last_words(errors))

    def _start(
        self, environment: dict[str, str], output: IO[bytes], errors: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [self.command, *(self.args or ())],
                executable=shutil.which(self.command),  # On our PATH, whatever its `env` sets.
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

    def _credential(self, output: bytes, said: str) -> Credential:
        """The output is secret, so no message quotes it."""
        try:
            found = msgspec.json.decode(output, type=_Answer).status
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            found = Credential()
        if found.client_certificate_data or found.client_key_data:
            if not _has_usable_certificate(found):
                raise self._error("gave a client certificate and key that cannot be used.", said)
            if not found.token:
                return found
        # The server takes a blank token for none, and goes on with us as nobody.
        if not re.fullmatch(r"[!-~]+", found.token):
            raise self._error("gave no credentials. It must print only an ExecCredential.", said)
        return found

    def _error(self, problem: str, said: str = "") -> PluginFailed:
        return PluginFailed(f"The kubeconfig's sign-in command, {self.command}, {problem}", said)


def _wait(process: subprocess.Popen[bytes], timeout: float, *files: IO[bytes]) -> str:
    """Gives the problem, if there is one."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(0.05)
            return f"failed with status {status}. Sign in to the cluster again." if status else ""
        if max(map(_size, files)) > _MOST_OUTPUT:
            return "kept printing, and was ended. It must print only an ExecCredential."
    return (
        f"did not finish within {timeout:g} s, and was ended. If it waits for you to sign in, run "
        "`kubectl auth whoami` first. If it is only slow, raise QUEUEDECK_TIMEOUT_SECONDS."
    )


def _has_usable_certificate(credential: Credential) -> bool:
    with credential.certificate_file() as path, suppress(ssl.SSLError):
        # With no password given, OpenSSL would ask at the terminal for that of an encrypted key.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(path, password="")
        return True
    return False


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _last_words(errors: IO[bytes]) -> str:
    errors.seek(max(0, _size(errors) - 500))
    return one_line(errors.read(500).decode(errors="replace"))


def _end(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


@atexit.register
def end_all() -> None:
    for group in list(_running):
        _end(group)
