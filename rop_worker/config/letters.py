"""A site's letters: which languages it has a text for, which of those may be printed, and its letterhead."""

import re
from pathlib import Path

from reports import Paper
from reports.letters.compose import Letterhead
from reports.letters.text import SHIPPED, BadText, LetterText, parse_text
from rop_worker.config.settings import Settings
from rop_worker.config.site import read_logo
from rop_worker.text.errors import UserError

_CODE = re.compile(r"[a-z]{2,3}(-[a-z0-9]{2,8})*")
_LARGEST_FILE = 200_000


def text_files(settings: Settings) -> dict[str, Path]:
    """Each language's file, by its code. The site's own takes the place of a shipped one. Raises UserError."""
    files = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    if settings.letters is None:
        return files
    try:
        paths = sorted(settings.letters.iterdir())
    except OSError as error:
        raise UserError(f"cannot read the letters in {settings.letters}: {error.strerror}") from None
    for path in paths:
        name = path.name.lower()
        is_editors_copy = name.startswith((".", "~")) or name.endswith(("~", ".bak"))
        if is_editors_copy or ".toml" not in name:
            continue
        code = name.removesuffix(".toml")
        if not _CODE.fullmatch(code):  # Ignoring it would silently print the text that it was meant to replace.
            raise UserError(f"name {path} by its language's code, as in hi.toml or pt-br.toml")
        files[code] = path
    return files


def read_text(path: Path) -> LetterText:
    """The text in a file. Raises UserError."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise BadText(f"it is larger than {_LARGEST_FILE:,} bytes")
        return parse_text(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read the letter in {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"the letter in {path}: save it as UTF-8") from None
    except BadText as error:
        raise UserError(f"the letter in {path}: {error}") from None


def approval_of(code: str, text: LetterText) -> str:
    """The entry of `approved_letters` that approves exactly these words."""
    return f"{code}:{text.fingerprint}"


def why_not_approved(settings: Settings, code: str, text: LetterText) -> str:
    """Why this text may not be printed. It is empty if it may."""
    if not text.model_translated or approval_of(code, text) in settings.approved_letters:
        return ""
    if has_earlier_approval(settings, code):
        return f"the model-translated letter in {code!r} has changed since the site approved it"
    return f"the letter in {code!r} is a model-translated draft that the site has not approved"


def has_earlier_approval(settings: Settings, code: str) -> bool:
    """Whether the site has approved any text in this language."""
    return any(entry.startswith(f"{code}:") for entry in settings.approved_letters)


def printable_text(settings: Settings, code: str) -> LetterText:
    """The text in this language. Raises UserError if there is none that may be printed."""
    files = text_files(settings)
    if code not in files:
        raise UserError(f"there is no letter in the language {code!r}")
    text = read_text(files[code])
    fault = why_not_approved(settings, code, text)
    if fault:
        raise UserError(fault)
    return text


def letterhead_of(settings: Settings) -> Letterhead:
    """A unit's part of the letterhead. Raises UserError if its logo is faulty."""
    return Letterhead(
        site_name=settings.site_name,
        logo=read_logo(settings.logo) if settings.logo else None,
        paper=Paper(settings.paper),
        phone=settings.letter_phone or "",
        place=settings.letter_place or "",
    )


def check_letter(settings: Settings, code: str) -> str:
    """Test one language's text as a unit would print it, and say whether it may be. Raises UserError."""
    from reports.pdf.letter import check_text  # Other commands need not wait for reportlab.

    path = text_files(settings)[code]
    text = read_text(path)
    fault = why_not_approved(settings, code, text)
    is_wanted = has_earlier_approval(settings, code) or code == settings.letter_language
    if fault and is_wanted:
        raise UserError(f"{fault}; see rop letters")
    if fault and path.parent == SHIPPED:
        return f"{code} awaits approval"
    try:
        check_text(text, letterhead_of(settings))
    except BadText as error:
        raise UserError(f"the letter in {path}: {error}") from None
    return f"{code} awaits approval" if fault else f"{code} prints"


def check_letters(settings: Settings) -> str:
    """Test all of a unit's letters. Raises UserError with every fault."""
    files = text_files(settings)
    named = {settings.letter_language, *(entry.partition(":")[0] for entry in settings.approved_letters)}
    faults = [f"there is no letter in the language {code!r}" for code in sorted(named - set(files))]
    states = []
    for code in files:
        try:
            states.append(check_letter(settings, code))
        except UserError as error:
            faults.append(str(error))
    if faults:
        raise UserError("; ".join(faults))
    return ", ".join(states)


def uses_letters(settings: Settings) -> bool:
    """Whether a unit has set anything for letters."""
    return bool(settings.letter_phone or settings.letter_place or settings.letters or settings.approved_letters)
