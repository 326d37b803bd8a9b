"""Samples several sides in turns, each in a process of its own."""

import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from figures import Figure
from worker import Side, serve

_SECONDS_PER_SAMPLE = 0.03
_SLOW_SECONDS = 0.15  # Work that takes longer for one call gets fewer rounds.
_PAUSE_SECONDS = 0.01  # Lets the previous side's OpenMP threads stop spinning.

# The fork server imports these once. It never starts the device, so each fork starts its own.
multiprocessing.set_forkserver_preload(["torch_npu", "transformers.models.llama.modeling_llama"])


class _Process:
    def __init__(self, side: Side, log: Path) -> None:
        context: Any = multiprocessing.get_context("spawn" if side.fresh else "forkserver")
        self.side, self.calls, self.seconds = side, 1, 0.0
        self._log = log
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(side, theirs, str(log)))
        self._process.start()
        theirs.close()

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except EOFError:
            self._process.join()
            output = self._log.read_text(errors="replace") if self._log.exists() else ""
            raise RuntimeError(f"Measuring {self.side.name!r} failed:\n{output}") from None

    def run(self, calls: int) -> float:
        self._connection.send(calls)
        return float(self.receive())

    def warm_up(self) -> None:
        """Also chooses how many calls make one sample."""
        if self.side.reports:
            return
        self.seconds = self.run(1)
        if self.seconds < _SLOW_SECONDS:
            self.seconds = self.run(max(1, int(0.005 / self.run(1))))
        self.calls = max(1, round(_SECONDS_PER_SAMPLE / self.seconds))

    def sample(self) -> float:
        time.sleep(_PAUSE_SECONDS)
        if self.calls > 1:
            self.run(1)  # Wakes the threads, and refills the caches that the other sides used.
        return self.run(self.calls)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.send(0)
        self._process.join()


@contextlib.contextmanager
def _warmed_up(sides: Sequence[Side]) -> Iterator[list[_Process]]:
    with tempfile.TemporaryDirectory() as logs, contextlib.ExitStack() as cleanup:
        processes = []
        for number, side in enumerate(sides):
            processes.append(_Process(side, Path(logs, str(number))))
            cleanup.callback(processes[-1].close)
        for process in processes:
            process.receive()  # All setups end before anything is timed.
        for process in processes:
            process.warm_up()
        yield processes


def measure(
    *sides: Side, launches: int = 2, rounds: int | None = None, fastest_peer_only: bool = False
) -> list[Figure]:
    """Returns a figure for each side. Sample i of every figure comes from the same round.

    Each side is launched several times, because some noise, such as where its memory lies, lasts
    for a whole process. `fastest_peer_only` keeps the first side and the fastest of the others.
    """
    samples: dict[str, list[float]] = {side.name: [] for side in sides}
    for _ in range(launches):
        with _warmed_up([side for side in sides if side.name in samples]) as processes:
            if fastest_peer_only:
                # PyTorch's 16-bit kernels take seconds on some CPUs, and cannot be the fastest.
                limit = max(_SLOW_SECONDS, 4 * min(peer.seconds for peer in processes[1:]))
                for peer in processes[1:]:
                    if peer.seconds > limit:
                        processes.remove(peer)
                        del samples[peer.side.name]
            is_slow = any(process.seconds > _SLOW_SECONDS for process in processes)
            for _ in range(rounds or (3 if is_slow else 5)):
                for process in processes:
                    samples[process.side.name].append(process.sample())
                processes.reverse()  # No side always runs first.
    first, *others = (Figure(name, values) for name, values in samples.items())
    return (
        [first, min(others, key=lambda peer: peer.median)]
        if fastest_peer_only
        else [first, *others]
    )
