"""`CREDIT.txt`, beside a manifest: whose photographs it lists, and under which licence. One paragraph for each."""

from pathlib import Path

from rop_worker.datasets.writing import write_whole

CREDIT = "CREDIT.txt"


def read_credit(folder: Path) -> str:
    """The folder's credit, or an empty string."""
    file = folder / CREDIT
    return file.read_text(encoding="utf-8", errors="replace").strip() if file.is_file() else ""


def add_credit(folder: Path, *credits: str) -> None:
    """Add paragraphs to the folder's credit. What it says stays, since another manifest may rest on it."""
    known = read_credit(folder)
    text = "\n\n".join(dict.fromkeys(part for credit in (known, *credits) for part in credit.split("\n\n") if part))
    if text != known:
        write_whole(folder / CREDIT, f"{text}\n")
