"""Runs a command with its output to a file, and prints its seconds, CPU seconds and peak bytes.

A child's peak starts at its parent's, so the parent has to be a small process such as this.
"""

import os
import sys
import time

if __name__ == "__main__":
    output, *command = sys.argv[1:]
    redirect = (os.POSIX_SPAWN_OPEN, 1, output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    began = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(command[0], command, os.environ, file_actions=[redirect]), 0
    )
    print([time.perf_counter() - began, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss])
    sys.exit(os.waitstatus_to_exitcode(status))
