"""What a command left out or changed."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    """Notes by topic. A topic may be printed. Its cases may name patients, so they go only to a file."""

    cases: dict[str, list[str]] = field(default_factory=dict)

    def add(self, topic: str, *cases: object) -> None:
        """Note a topic, and any cases of it."""
        self.cases.setdefault(topic, []).extend(map(str, cases))

    def summary(self) -> list[str]:
        """Return a line for each topic, with its number of cases."""
        lines = []
        for topic, cases in self.cases.items():
            line = f"{topic}: {len(cases):,}" if cases else topic
            lines.append(line)
        return lines

    def text(self) -> str:
        """Return every topic with its cases, for the file."""
        paragraphs = []
        for topic, cases in self.cases.items():
            listed = "".join(f"  {case}\n" for case in cases)
            paragraphs.append(f"{topic}\n{listed}")
        return "\n".join(paragraphs)
