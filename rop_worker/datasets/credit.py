"""`CREDIT.txt`, beside a manifest: whose photographs it lists, and under which licence. One paragraph for each."""

from pathlib import Path

from rop_worker.datasets.writing import write_whole

CREDIT = "CREDIT.txt"


def read_credit(folder: Path) -> str:
    """Return the folder's credit, or an empty string if it has none."""
    file = folder / CREDIT
    if not file.is_file():
        return ""
    return file.read_text(encoding="utf-8", errors="replace").strip()


def add_credit(folder: Path, *credits: str) -> None:
    """Add paragraphs to the folder's credit. What it says stays, since another manifest may rest on it."""
    known = read_credit(folder)
    paragraphs: list[str] = []
    for credit in (known, *credits):
        paragraphs += filter(None, credit.split("\n\n"))
    text = "\n\n".join(dict.fromkeys(paragraphs))
    if text != known:
        write_whole(folder / CREDIT, f"{text}\n")
