"""What a command left out or changed."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    """Each topic may be printed. Its cases name files, whose names may name patients, so they go only to a file."""

    cases: dict[str, list[str]] = field(default_factory=dict)

    def add(self, topic: str, *cases: object) -> None:
        self.cases.setdefault(topic, []).extend(map(str, cases))

    def summary(self) -> list[str]:
        return [f"{topic}: {len(cases):,}" if cases else topic for topic, cases in self.cases.items()]

    def text(self) -> str:
        return "\n".join(f"{topic}\n" + "".join(f"  {case}\n" for case in cases) for topic, cases in self.cases.items())
