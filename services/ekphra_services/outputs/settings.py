"""What all the captions in one output must share."""

from dataclasses import dataclass

from ekphra.schema.options import Decoding
from ekphra.schema.results import ESCALATED, ESCALATION_FAILED, Result
from ekphra.vlm.escalation import Escalation


@dataclass(frozen=True)
class Settings:
    model: str
    decoding: Decoding
    escalation: Escalation | None = None

    def __str__(self) -> str:
        rule = f", {self.escalation.rule}" if self.escalation else ""
        return f"model {self.model}, {self.decoding}{rule}"

    def check_stated(self, stated: str) -> None:
        if stated != str(self):
            raise ValueError(f"its captions were made with {stated}, and this run has {self}")

    def check(self, result: Result) -> None:
        """For a row whose settings aren't on record: raise `ValueError` unless this run could have made it."""
        escalation = self.escalation
        if escalation and result.model == escalation.vlm.id:
            if escalation.always == (ESCALATED in result.flags):
                raise ValueError(f"{result.model} was given {'some' if escalation.always else 'all'} of its images")
        elif result.model != self.model:
            raise ValueError(f"its captions are by {result.model}, not {self.model}")
        elif escalation and escalation.wants(result) and ESCALATION_FAILED not in result.flags:
            raise ValueError(f"its captions are by {result.model}, without {escalation.vlm.id}")
        if (result.decoding or Decoding()) != self.decoding:
            raise ValueError("its captions were made with other options")
