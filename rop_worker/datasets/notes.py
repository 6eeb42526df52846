"""What a command left out or changed."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    """Topics, which may be printed, and their cases, which may name patients and so go only to a file."""

    cases: dict[str, list[str]] = field(default_factory=dict)

    def add(self, topic: str, *cases: object) -> None:
        """Note a topic, and any cases of it."""
        self.cases.setdefault(topic, []).extend(map(str, cases))

    def summary(self) -> list[str]:
        """A line for each topic, with its count."""
        return [f"{topic}: {len(cases):,}" if cases else topic for topic, cases in self.cases.items()]

    def text(self) -> str:
        """Every topic and case, for the file."""
        return "\n".join(f"{topic}\n" + "".join(f"  {case}\n" for case in cases) for topic, cases in self.cases.items())
