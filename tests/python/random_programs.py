"""Runs random programs of streams, events, graphs, record_stream and frees under the race checker.

Each step is done on the device and in a model that shares no code or method with the checker: it
keeps, for each stream, each event and the host, the set of all accesses that happened before. A
program has at most one step that races, so that one report cannot hide a missed one. A program
with none must also compute what a run in launch order computes.

Usage: random_programs.py FIRST_SEED COUNT. It prints how many of the programs raced.
"""

import contextlib
import dataclasses
import random
import sys

import numpy as np
import torch

from torch_npu import npu

SHAPE = (4, 6)
PLACES = np.arange(SHAPE[0] * SHAPE[1]).reshape(SHAPE)
VIEWS = [
    (slice(None),),
    (slice(0, 2),),
    (slice(2, 4),),
    (slice(None), slice(0, 1)),
    (slice(None), slice(1, None, 2)),
    (slice(1, 3), slice(2, 5)),
]


@dataclasses.dataclass(eq=False)
class Buffer:
    """One allocation. All have one size, so two either have the same address or do not overlap."""

    tensor: torch.Tensor | None  # None once it is freed.
    address: int
    stream: int
    inherited: frozenset  # What the allocator waited for before it reused the address.
    expected: torch.Tensor = dataclasses.field(default_factory=lambda: torch.zeros(SHAPE))
    recorded: set = dataclasses.field(default_factory=set)


@dataclasses.dataclass(eq=False)
class Access:
    buffer: Buffer
    view: tuple
    writes: bool

    def conflicts_with(self, other):
        return (
            self.buffer.address == other.buffer.address
            and (self.writes or other.writes)
            and not set(PLACES[self.view].flat).isdisjoint(PLACES[other.view].flat)
        )


@dataclasses.dataclass
class Kernel:
    """Fills a view with a number, or adds the same view of another buffer to it."""

    target: Buffer
    source: Buffer | float
    view: tuple

    def run(self, memory):
        target = getattr(self.target, memory)[self.view]
        if isinstance(self.source, Buffer):
            target.add_(getattr(self.source, memory)[self.view])
        else:
            target.fill_(self.source)

    def accesses(self):
        reads = [Access(self.source, self.view, False)] if isinstance(self.source, Buffer) else []
        return [Access(self.target, self.view, True), *reads]


@dataclasses.dataclass
class Graph:
    graph: npu.NPUGraph
    stages: list  # Each is a list of branches that run side by side, each a list of kernels.
    last_replay: frozenset = frozenset()


class Program:
    def __init__(self, seed, streams, spare_streams):
        self.random = random.Random(seed)
        self.streams, self.spare_streams = streams, spare_streams
        self.may_race = self.random.random() < 0.5
        self.races = False
        self.log, self.reports = [], []
        self.buffers, self.graphs, self.gates, self.accesses = [], [], [], []
        self.events = [npu.Event() for _ in range(2)]
        self.before_host = frozenset()
        self.before_stream = [frozenset()] * len(streams)
        self.before_event = [frozenset()] * len(self.events)
        self.before_reuse = {}  # By address.

    def run(self):
        weights = {
            self.allocate: 6,
            self.compute: 10,
            self.free: 3,
            self.hand_over: 3,
            self.record_stream: 5,
            self.wait_stream: 6,
            self.record_event: 2,
            self.wait_event: 2,
            self.synchronize_stream: 1,
            self.synchronize_event: 1,
            self.hold: 1,
            self.capture: 1,
            self.replay: 3,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=70):
            stream = self.random.randrange(len(self.streams))
            self.log.append(f"{step.__name__} on stream {stream}")
            with npu.stream(self.streams[stream]):
                step(stream)
        with self.waiting():
            npu.synchronize()
        assert bool(self.reports) == self.races, self.reports or "a race was missed"
        for buffer in () if self.races else self.buffers:
            assert torch.equal(buffer.tensor.cpu(), buffer.expected), "a wrong result"

    def next_on(self, stream):
        """All that comes before the stream's next task."""
        return self.before_stream[stream] | self.before_host

    def admit(self, stream, stages, after=frozenset(), uses_freed=False):
        """Adds the kernels to the model, unless they race and the program should not."""
        known, accesses, races = self.next_on(stream) | after, list(self.accesses), uses_freed
        for branches in stages:
            ends = []
            for branch in branches:
                before = known
                for access in (access for kernel in branch for access in kernel.accesses()):
                    ordered = before | access.buffer.inherited
                    races |= any(a not in ordered and a.conflicts_with(access) for a in accesses)
                    accesses.append(access)
                    before |= {access}
                ends.append(before)
            known = known.union(*ends)
        if races and (self.races or not self.may_race or self.random.random() < 0.8):
            return False
        self.log[-1] += ", which races" if races else ", done"
        self.races |= races
        self.accesses, self.before_stream[stream] = accesses, known
        for kernel in kernels_in(stages):
            kernel.run("expected")
        return True

    def random_kernel(self):
        target, source = self.random.choices(self.buffers, k=2)
        number = float(self.random.randrange(9))
        return Kernel(target, number if source is target else source, self.random.choice(VIEWS))

    def allocate(self, stream):
        if len(self.buffers) == 4:
            return
        tensor = torch.empty(SHAPE, device="npu")
        address = tensor.data_ptr()
        buffer = Buffer(tensor, address, stream, self.before_reuse.get(address, frozenset()))
        if self.random.random() < 0.3:
            self.wait_stream(stream)  # Waiting between the allocation and the first use is in time.
        kernel = Kernel(buffer, 1.0, VIEWS[0])
        if self.admit(stream, [[[kernel]]]):
            kernel.run("tensor")
            self.buffers.append(buffer)

    def compute(self, stream):
        if self.buffers and self.admit(stream, [[[kernel := self.random_kernel()]]]):
            kernel.run("tensor")

    def free(self, _stream):
        if self.buffers:
            self.free_buffer(self.random.choice(self.buffers))

    def hand_over(self, stream):
        """Leaves a buffer to a stream that has waited for another, and reuses its memory."""
        if self.buffers:
            buffer = self.random.choice(self.buffers)
            self.wait_stream(stream)
            self.record_buffer(buffer, stream)
            self.free_buffer(buffer)
            with npu.stream(self.streams[buffer.stream]):
                self.allocate(buffer.stream)

    def free_buffer(self, buffer):
        self.buffers.remove(buffer)
        awaited = (self.before_stream[stream] for stream in buffer.recorded)
        self.before_reuse[buffer.address] = buffer.inherited.union(*awaited)
        buffer.tensor = None

    def record_stream(self, stream):
        if self.buffers:
            self.record_buffer(self.random.choice(self.buffers), stream)

    def record_buffer(self, buffer, stream):
        if buffer.stream != stream:
            buffer.tensor.record_stream(self.streams[stream])
            buffer.recorded.add(stream)

    def wait_stream(self, stream):
        other = self.random.randrange(len(self.streams))
        self.streams[stream].wait_stream(self.streams[other])
        self.before_stream[stream] |= self.next_on(other)

    def record_event(self, stream):
        event = self.random.randrange(len(self.events))
        self.events[event].record()
        self.before_event[event] = self.next_on(stream)

    def wait_event(self, stream):
        event = self.random.randrange(len(self.events))
        self.events[event].wait()
        self.before_stream[stream] |= self.before_event[event]

    def synchronize_stream(self, stream):
        with self.waiting():
            self.streams[stream].synchronize()
        self.before_host = self.next_on(stream)

    def synchronize_event(self, _stream):
        event = self.random.randrange(len(self.events))
        with self.waiting():
            self.events[event].synchronize()
        self.before_host |= self.before_event[event]

    def hold(self, stream):
        """Stops the stream until the host next waits, so that even the eager schedule queues."""
        self.gates.append(npu.ExternalEvent())
        self.gates[-1].wait(self.streams[stream])

    @contextlib.contextmanager
    def waiting(self):
        while self.gates:
            self.gates.pop().record(self.spare_streams[0])
        try:
            yield
        except RuntimeError as error:
            if "softnpu found a race" not in str(error):
                raise
            self.reports.append(str(error))

    def capture(self, _stream):
        if not self.buffers:
            return
        stages = [
            [[self.random_kernel()] for _ in range(self.random.randint(1, 2))]
            for _ in range(self.random.randint(1, 2))
        ]
        graph = npu.NPUGraph()
        _, origin, side = self.spare_streams
        with npu.stream(origin):
            graph.capture_begin()
            for branches in stages:
                side.wait_stream(origin)
                for stream, (kernel,) in zip((origin, side), branches, strict=False):
                    with npu.stream(stream):
                        kernel.run("tensor")
                origin.wait_stream(side)
            graph.capture_end()
        self.graphs.append(Graph(graph, stages))

    def replay(self, stream):
        if not self.graphs:
            return
        graph = self.random.choice(self.graphs[-2:])
        used = [access for kernel in kernels_in(graph.stages) for access in kernel.accesses()]
        uses_freed = any(access.buffer.tensor is None for access in used)
        if self.admit(stream, graph.stages, graph.last_replay, uses_freed):
            graph.graph.replay()
            graph.last_replay = self.before_stream[stream]


def kernels_in(stages):
    return [kernel for branches in stages for branch in branches for kernel in branch]


def main(first_seed, count):
    streams = [npu.default_stream(), npu.Stream(), npu.Stream()]
    spare_streams = [npu.Stream() for _ in range(3)]
    raced = 0
    for seed in range(first_seed, first_seed + count):
        program = Program(seed, streams, spare_streams)
        try:
            program.run()
        except Exception:
            print(f"Seed {seed}:", *program.log, sep="\n  ", file=sys.stderr)
            raise
        raced += program.races
    print(raced)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
