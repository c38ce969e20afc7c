"""Why an outside program would not run a job."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Refusal:
    cause: str
    fix: str = ""
    """Empty where only another program would help."""

    def warning(self, release: str) -> str:
        return f"There is no launch command for {release}: {self.cause}. {self.fix}"
