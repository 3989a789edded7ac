"""Programs that end with the block that started them, and what they cost while they run."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import IO, Any

import psutil

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 60


@dataclass
class Program:
    process: subprocess.Popen[bytes]
    log: IO[bytes]
    started_at: float
    ready_seconds: float = 0

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            self.check_alive()
            if time.perf_counter() - self.started_at > PATIENCE_SECONDS:
                raise TimeoutError(f"{self.process.args!r} was not ready after {PATIENCE_SECONDS} s.")
            time.sleep(0.02)
        self.ready_seconds = time.perf_counter() - self.started_at

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.process.args!r} ended with status {self.process.returncode}.")

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Fails the block if the program ends. A client would wait for ever, since a run outlives its processes."""

        async def watch() -> None:
            while self.process.poll() is None:
                await asyncio.sleep(0.5)
            alarm.reschedule(0)

        try:
            async with asyncio.timeout(None) as alarm:
                watcher = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            self.check_alive()
            raise

    def output(self) -> str:
        return Path(self.log.name).read_text(errors="replace")


@contextmanager
def running(command: Sequence[object], cwd: Path | str = ROOT, **options: Any) -> Iterator[Program]:
    """An error in the block carries the end of the program's output, which usually holds its cause."""
    arguments = [str(argument) for argument in command]
    with tempfile.NamedTemporaryFile() as log:
        started_at = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=log, stderr=log, cwd=cwd, **options)
        program = Program(process, log, started_at)
        try:
            yield program
        except Exception as error:
            error.add_note(f"The output of {' '.join(arguments[:4])} ends:\n{program.output()[-3000:]}")
            raise
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()


def with_slow_disk(command: Sequence[object], sync_ms: float) -> Sequence[object]:
    """strace holds each sync back, in a program of any language. It stops no other call, and keeps the process id."""
    if not sync_ms:
        return command
    tracing = ["--daemonize", "--follow-forks", "--seccomp-bpf", f"--output={os.devnull}", "--trace=fsync,fdatasync"]
    return [find_program("strace"), *tracing, f"--inject=fsync,fdatasync:delay_exit={sync_ms}ms", *command]


def answers(port: int, path: str) -> bool:
    with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except OSError:
            return False


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise FileNotFoundError(f"`{name}` is not on PATH. `make .tools` installs Temporal and PostgreSQL into .tools/bin.")


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def cpu_seconds(pids: Sequence[int]) -> float:
    """Counts their descendants too, living or ended."""
    total = 0.0
    for process in _families(pids):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def memory_bytes(pids: Sequence[int]) -> int:
    """Resident memory. A descendant adds only its share of the pages that it has in common with others."""
    total = 0
    for process in _families(pids):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss if process.pid in pids else process.memory_full_info().pss
    return total


def _families(pids: Sequence[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        yield (process := psutil.Process(pid))
        yield from process.children(recursive=True)
