"""The manual's table of keys is the one that the exam's page uses."""

import re

from harness.data import REPOSITORY
from rop_worker.web.reading import keys


def rows_in_manual():
    """Return each row's keys, and what it says of the mouse."""
    manual = (REPOSITORY / "docs/reading-room.md").read_text()
    table = manual.split("| To | Key | By mouse or touch |\n")[1].split("\n\n")[0]
    _rule, *lines = table.splitlines()
    rows = {}
    for line in lines:
        _effect, label, by_mouse = (cell.strip() for cell in line.strip("|").split("|"))
        rows[label] = by_mouse
    return rows


def parts_of(labels):
    """Split labels such as "O, R, C" into their keys. The label ", ." stays whole."""
    parts = set()
    for label in labels:
        parts.update(re.split(r"(?<=\w), ", label))
    return parts


def test_the_manual_lists_the_keys_that_the_page_lists():
    on_page = parts_of(shortcut.label for shortcut in keys.SHORTCUTS)
    on_page.add(keys.key_for("clear-choice"))  # The page names this key in another key's line.
    assert parts_of(rows_in_manual()) == on_page


def test_a_letter_or_digit_in_a_label_is_a_key_that_acts():
    for shortcut in keys.SHORTCUTS:
        labelled = {part.lower() for part in parts_of([shortcut.label]) if re.fullmatch(r"\w", part)}
        assert labelled == {key for key in shortcut.actions if re.fullmatch(r"\w", key)}


def test_the_manual_gives_each_button_its_own_key():
    buttons = {
        "reset-view": "Reset",
        "red-free": "Red-free",
        "overlay": "Overlay",
        "compare": "Beside",
        "accept-suggestion": "Accept suggestion",
        "both-normal": "Both normal",
        "next-exam": "Next exam",
        "list-keys": "Keys",
    }
    rows = rows_in_manual()
    for action, button in buttons.items():
        assert rows[keys.key_for(action).upper()] == f"**{button}**"
