"""The keyboard shortcuts of an exam's page. Its list of keys, its buttons and its scripts all use this one table.

A key is named as the browser's `KeyboardEvent.key` names it, after "Control+" or "Shift+" if it needs one of those.
A key presses the button whose `data-action` is its action. The actions that have no such button are handled by name
in static/viewer.js, exam.js and form.js.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shortcut:
    """One line of the page's list of keys."""

    label: str  # The keys, as the list shows them.
    effect: str
    actions: dict[str, str]  # The action of each of those keys.


SHORTCUTS = [
    Shortcut("← →", "Previous and next image", {"ArrowLeft": "previous-image", "ArrowRight": "next-image"}),
    Shortcut("↑ ↓", "The other eye", {"ArrowUp": "previous-eye", "ArrowDown": "next-eye"}),
    Shortcut(", .", "Step through the previous visit", {",": "previous-earlier-image", ".": "next-earlier-image"}),
    Shortcut("+ \N{MINUS SIGN}", "Zoom; or scroll, or pinch", {"+": "zoom-in", "=": "zoom-in", "-": "zoom-out"}),
    Shortcut(
        "Shift + arrows",
        "Pan; or drag",
        {
            "Shift+ArrowLeft": "pan-left",
            "Shift+ArrowRight": "pan-right",
            "Shift+ArrowUp": "pan-up",
            "Shift+ArrowDown": "pan-down",
        },
    ),
    Shortcut("[ ]", "Darker and brighter", {"[": "darker", "]": "brighter"}),
    Shortcut("0", "Reset the view", {"0": "reset-view"}),
    Shortcut("M", "This eye's montage", {"m": "montage"}),
    Shortcut("O, R, C", "Overlay, red-free, previous visit", {"o": "overlay", "r": "red-free", "c": "compare"}),
    Shortcut("A", "Accept the model's suggestion", {"a": "accept-suggestion"}),
    Shortcut("N", "No ROP and no plus in either eye", {"n": "both-normal"}),
    Shortcut(
        "G",
        "Go to the grades; then Tab, arrows and Delete",
        {"g": "go-to-grades", "Delete": "clear-choice", "Backspace": "clear-choice"},
    ),
    Shortcut("Esc", "Back to the images", {"Escape": "leave-grades"}),
    Shortcut("Ctrl + Enter", "Sign", {"Control+Enter": "sign"}),
    Shortcut("J", "The next exam down the worklist, without signing", {"j": "next-exam"}),
    Shortcut("?", "Show or hide this list", {"?": "list-keys"}),
]


def actions_by_key() -> dict[str, str]:
    """Return the whole table in the form that the scripts read."""
    actions: dict[str, str] = {}
    for shortcut in SHORTCUTS:
        actions |= shortcut.actions
    return actions


def key_for(action: str) -> str:
    """Return the first key that carries out an action."""
    return next(key for key, its_action in actions_by_key().items() if its_action == action)


def label_for(action: str) -> str:
    """Return the keys of the line that holds an action, as the list shows them."""
    return next(shortcut.label for shortcut in SHORTCUTS if action in shortcut.actions.values())
