"""What a report is about: one run of a command, and what was found in it."""

import enum
import signal
from dataclasses import dataclass
from pathlib import Path

# Maps each chip family to the models in it.
FAMILIES = {
    "910": "Ascend 910A, the first 910",
    "310P": "Ascend 310P1 to 310P7",
    "A2": "Ascend 910B1 to 910B4",
    "310B": "Ascend 310B1 to 310B4",
    "A3": "Ascend 910_93xx",
    "950": "Ascend 950",
}


class Severity(enum.IntEnum):
    """Sorts the most severe first."""

    ERROR = enum.auto()
    RISK = enum.auto()
    UNCHECKED = enum.auto()
    MADE_UP = enum.auto()
    SLOW = enum.auto()


@dataclass(frozen=True)
class Kind:
    severity: Severity
    noun: str
    meaning: str


KINDS = {
    "refused": Kind(Severity.ERROR, "refused call", "The chip refuses this call."),
    "fault": Kind(Severity.ERROR, "fault", "A task failed on the device."),
    "race": Kind(Severity.ERROR, "race", "Nothing orders two accesses to the same memory."),
    "reported": Kind(Severity.RISK, "reported failure", "A similar call has failed on the chip."),
    "documented": Kind(Severity.RISK, "documented limit", "The call exceeds a documented limit."),
    "missing": Kind(Severity.UNCHECKED, "missing feature", "softnpu lacks this."),
    "skipped-shape": Kind(Severity.MADE_UP, "made-up shape", "A shape depends on skipped work."),
    "skipped-value": Kind(Severity.MADE_UP, "made-up value", "The host reads skipped work."),
    "cpu-fallback": Kind(Severity.SLOW, "CPU fallback", "The chip leaves this call to the CPU."),
    "sync": Kind(Severity.SLOW, "host wait", "The host waits here for the device."),
}


@dataclass(frozen=True, order=True)
class Site:
    """A place in a source file. The line is 0 if it is not known."""

    file: str
    line: int

    @staticmethod
    def parse(text: str) -> "Site | None":
        """Reads "file:line". Returns None for an empty text."""
        file, _, line = text.rpartition(":")
        if file and line.isdecimal():
            return Site(file, int(line))
        return Site(text, 0) if text else None

    def path_under(self, folder: Path) -> Path:
        """The file's path, relative to `folder` if it lies under it."""
        path = Path(self.file)
        return path.relative_to(folder) if path.is_relative_to(folder) else path

    def label(self, folder: Path) -> str:
        return f"{self.path_under(folder)}:{self.line}" if self.line else self.file

    def label_in_library(self, folder: Path) -> str:
        return self.label(folder).rpartition("/site-packages/")[2]


@dataclass(frozen=True)
class Finding:
    """All occurrences of one problem at one site. The message is that of one of them."""

    kind: str
    rule: str
    operator: str
    message: str
    site: Site | None
    library_site: Site | None
    chips: tuple[str, ...]
    source: str
    instead: str
    count: int

    @property
    def severity(self) -> Severity:
        return KINDS[self.kind].severity

    @property
    def sentence(self) -> str:
        """The message, with the operator's name before it unless the message has that already."""
        named = self.operator in self.message
        return self.message if named else f"{self.operator}: {self.message}"


@dataclass(frozen=True)
class Holder:
    """The blocks of device memory that one line allocated. Code outside Python has no site."""

    site: Site | None
    library_site: Site | None
    bytes: int
    blocks: int


@dataclass(frozen=True)
class DeviceMemory:
    """The memory of one device in one process, in bytes."""

    device: int
    capacity: int
    is_dry_run: bool
    peak_allocated: int
    peak_reserved: int
    refused: int  # The largest request that ran out of memory, or 0.
    # The run in equal numbers of allocations and frees: the most allocated and reserved in each.
    course: list[tuple[int, int]]
    holders: list[Holder]  # At the peak of allocated bytes, the largest first.


@dataclass(frozen=True)
class Collective:
    """All calls of one collective in groups of one size."""

    name: str
    ranks: int
    calls: int
    bytes: int


@dataclass(frozen=True)
class Records:
    """What the processes recorded, merged. Findings are sorted by severity, then by site."""

    chips: dict[str, str]  # Maps each model that a process stood in for to its family.
    findings: list[Finding]
    other_chips_findings: list[Finding]
    operators: dict[str, int]  # Maps each operator to its number of calls, the most called first.
    memory: list[DeviceMemory]  # The fullest first.
    collectives: list[Collective]  # The most bytes first.

    @property
    def is_dry_run(self) -> bool:
        return any(device.is_dry_run for device in self.memory)

    @property
    def used_device(self) -> bool:
        return bool(self.chips)


@dataclass(frozen=True)
class Run:
    command: list[str]
    folder: Path  # The working directory in which the command started.
    status: int  # The exit status, or minus the number of the signal that killed the command.
    limits: str  # The value of SOFTNPU_LIMITS.
    records: Records

    @property
    def exit_status(self) -> int:
        """The status as a shell gives it."""
        return self.status if self.status >= 0 else 128 - self.status

    @property
    def signal_name(self) -> str | None:
        if self.status >= 0:
            return None
        names = {member.value: member.name for member in signal.Signals}
        return names.get(-self.status, f"signal {-self.status}")

    @property
    def outcome(self) -> str:
        """Completes the sentence "The command ..."."""
        if self.signal_name:
            return f"was killed by {self.signal_name}"
        return f"exited with status {self.status}"
