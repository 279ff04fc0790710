"""Runs a kubeconfig's exec plugin, within limits of time and output."""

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
from contextlib import suppress
from itertools import zip_longest
from typing import IO, Any

import msgspec

from dashboard.kube.connections import load_client_certificate
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import Confidential, DumpError, NotConfigured, one_line, redact
from dashboard.kube.kinds import Time

_MAX_OUTPUT_BYTES = 1 << 20
_MAX_STDERR_SHOWN = 500
_NAMES_A_SECRET = re.compile(r"secret|passw|token|key|credential", re.IGNORECASE)

_running_pids: set[int] = set()


class PluginFailed(NotConfigured):
    """The plugin failed. Its `stderr` may be secret, so the message, which pages show, omits it."""

    def __init__(self, problem: str, stderr: str = "") -> None:
        super().__init__(f"{problem} `queuedeck doctor` shows what it said." if stderr else problem)
        self.problem, self.stderr = problem, stderr


class _EnvVar(Confidential, frozen=True):
    name: str
    value: str = ""


class Credential(Confidential, rename="camel", frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Time | None = None


class Plugin(Confidential, rename="camel", frozen=True):
    """Holds the `exec` section of a kubeconfig's user."""

    command: str = ""
    api_version: str = ""
    args: tuple[str | None, ...] = ()
    env: tuple[_EnvVar, ...] = ()
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False

    @property
    def arguments(self) -> list[str]:
        """Return `args`, with an empty argument for a null, as kubectl passes it."""
        return [argument or "" for argument in self.args]

    def run(self, cluster: dict[str, Any], timeout: float) -> Credential:
        """Run the plugin and return the credential that it prints, or raise PluginFailed."""
        if self.interactive_mode == "Always":
            problem = "needs a terminal, which a poller cannot give it. If it can do without,"
            advice = "set its interactiveMode to IfAvailable; else use a service account's token."
            raise self._error(f"{problem} {advice}")
        spec = {"interactive": False} | ({"cluster": cluster} if self.provide_cluster_info else {})
        request = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        environment = os.environ | {variable.name: variable.value for variable in self.env}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        # Use files, as a pipe would stay open while any process that the plugin started lives on.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = self._start(environment, output, errors)
            _running_pids.add(process.pid)
            try:
                problem = _wait(process, timeout, output, errors)
            finally:
                if process.returncode is None:
                    _kill_group(process.pid)
                    process.wait()
                _running_pids.discard(process.pid)
            output.seek(0)
            credential = _parse(output.read(_MAX_OUTPUT_BYTES).decode(errors="replace"))
            if problem := problem or _problem_with(credential):
                secrets = [credential.token, credential.client_key_data]
                secrets += self._secrets(environment)
                raise self._error(problem, _end_of_stderr(errors, secrets))
            return credential

    def _secrets(self, environment: dict[str, str]) -> Iterator[str]:
        """Return the values of the variables and flags whose names say that they are secret."""
        names_and_values = list(environment.items())
        for argument, following in zip_longest(self.arguments, self.arguments[1:], fillvalue=""):
            if argument.startswith("-"):
                flag, has_value, value = argument.partition("=")
                names_and_values.append((flag, value if has_value else following))
        return (value for name, value in names_and_values if _NAMES_A_SECRET.search(name))

    def _start(
        self, environment: dict[str, str], output: IO[bytes], errors: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [self.command, *self.arguments],
                executable=shutil.which(self.command),  # Use our PATH, not that of its `env`.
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

    def _error(self, problem: str, stderr: str = "") -> PluginFailed:
        return PluginFailed(f"The kubeconfig's sign-in command, {self.command}, {problem}", stderr)


def _wait(process: subprocess.Popen[bytes], timeout: float, *files: IO[bytes]) -> str:
    """Wait for the process to end. Return what went wrong, or an empty string."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(0.05)
            return f"failed with status {status}. Sign in to the cluster again." if status else ""
        if max(map(_size, files)) > _MAX_OUTPUT_BYTES:
            return "kept printing, and was ended. It must print only an ExecCredential."
    if_waiting = "If it waits for you to sign in, run `kubectl auth whoami` first."
    if_slow = "If it is only slow, raise QUEUEDECK_TIMEOUT_SECONDS."
    return f"did not finish within {timeout:g} s, and was ended. {if_waiting} {if_slow}"


def _parse(printed: str) -> Credential:
    """Parse the output as JSON or YAML, as kubectl does. It is secret, so no error quotes it."""
    with suppress(DumpError, StopIteration, msgspec.ValidationError):
        match next(parse_documents(printed)).content:
            case {"status": dict(status)}:
                given = {name: value for name, value in status.items() if value is not None}
                return msgspec.convert(given, Credential)
    return Credential()


def _problem_with(credential: Credential) -> str:
    certificate, key = credential.client_certificate_data, credential.client_key_data
    if certificate or key:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if problem := load_client_certificate(context, certificate, key):
            return f"gave a client certificate and key that cannot be used. {problem}"
        if not credential.token:
            return ""
    # The server takes a blank token for none, and goes on with us as nobody.
    if not re.fullmatch(r"[!-~]+", credential.token):
        return "gave no credentials. It must print only an ExecCredential."
    return ""


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _end_of_stderr(errors: IO[bytes], secrets: list[str]) -> str:
    """Return the end of stderr. Redact first, as a cut could make a secret unrecognisable."""
    errors.seek(max(0, _size(errors) - 10 * _MAX_STDERR_SHOWN))
    text = redact(errors.read(10 * _MAX_STDERR_SHOWN).decode(errors="replace"), secrets)
    return one_line(text[-_MAX_STDERR_SHOWN:])


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


@atexit.register
def kill_running_plugins() -> None:
    for group in list(_running_pids):
        _kill_group(group)
