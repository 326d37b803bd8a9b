"""The result of one case on one pathway."""

from dataclasses import dataclass

from softnpu.golden.standards import Miss

PATHWAYS = ("kernel", "graph", "aclnn", "e2e")
STATUSES = ("passed", "failed", "error", "absent")


@dataclass
class Result:
    op: str
    pathway: str
    dtype: str
    case: str
    status: str
    spec: str
    message: str = ""
    standard: str = ""
    miss: Miss | None = None
    command: str = ""  # The shell command that runs this case again.

    @property
    def is_bad(self) -> bool:
        return self.status in ("failed", "error")
