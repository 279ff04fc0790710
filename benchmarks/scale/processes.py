"""Starts processes, and reads what they use from Linux's /proc."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.servers.programs import LaunchSpec, until

Environment = Mapping[str, str]
_METER = Path(__file__).with_name("meter.py")


class Failure(RuntimeError):
    """A measurement would be wrong, or cannot be made."""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def bare_environment(home: Path) -> dict[str, str]:
    """Return an environment with none of the user's settings, credentials or proxies."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LC_ALL": "C.UTF-8"}


def start(
    launch: LaunchSpec, log: Path, environment: Environment | None = None
) -> subprocess.Popen[bytes]:
    with log.open("wb") as output:
        return subprocess.Popen(
            launch.command,
            cwd=launch.folder,
            user=launch.user,
            env=environment or bare_environment(launch.folder),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


@contextmanager
def running(launch: LaunchSpec, log: Path, environment: Environment | None = None) -> Iterator[int]:
    """Run the program for the block, and yield its process id once it is ready."""
    process = start(launch, log, environment)
    try:
        until(lambda: launch.greeting in log.read_text() or process.poll() is not None)
        if process.poll() is None:
            yield process.pid
        if process.poll() is not None:
            raise Failure(f"{log.stem} has ended by itself:\n{log.read_text()[-2000:]}")
    finally:
        process.send_signal(launch.stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def metered(command: Sequence[str], environment: Environment, output: Path | None = None) -> Cost:
    meter = [sys.executable, "-I", "-S", str(_METER), str(output or os.devnull), *command]
    return Cost(*json.loads(output_of(meter, environment)))


def output_of(command: Sequence[str], environment: Environment) -> str:
    done = subprocess.run(
        command, env=environment, cwd=environment["HOME"], capture_output=True, text=True
    )
    if done.returncode:
        raise Failure(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def memory(pid: int, field: str, file: str = "status") -> int:
    """Return a field of /proc in bytes. VmRSS is the memory in use, and VmHWM its peak."""
    return 1024 * int(Path(f"/proc/{pid}/{file}").read_text().split(f"\n{field}:")[1].split()[0])


def memory_with_children(pid: int) -> int:
    """Return the memory of a process and its children. Pages that they share count once."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(memory(member, "Pss", "smaps_rollup") for member in (pid, *map(int, children)))


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
