"""An infant's guardian, and the calls that are made to the family. The audit trail gets none of their values.

Each function that takes a session needs one of `Ledger.write` with the lock RECORDS.
"""

from dataclasses import asdict
from datetime import date, timedelta

from sqlalchemy.orm import Session

from rop_clinical.record import Contacted, Guardian, GuardianGiven, Record, Source, fold
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Infant, now
from rop_worker.records.care.follow_up import check_day, check_length
from rop_worker.records.writer import Actor, RecordWriter
from rop_worker.text.errors import UserError
from rop_worker.text.phone_numbers import FEWEST_DIGITS, is_phone_number

LONGEST_VALUE = 100
_LONGEST_NOTE = 500
_SAME_CALL = timedelta(minutes=1)  # A form that is sent twice.
# The names and ISO 639 codes of the languages for which letters are shipped.
_LANGUAGES = {
    "en": ("english", "eng"),
    "es": ("spanish", "spa", "espanol", "castellano"),
    "hi": ("hindi", "hin", "हिन्दी", "हिंदी"),
    "zh": ("chinese", "mandarin", "zho", "chi", "cmn", "zh-cn", "zh-hans", "中文", "汉语", "普通话"),
}


def language_code(written: str) -> str:
    """Return "es" for "Spanish", "SPA" or "es-MX". A language that is not in the table is only put in lower case."""
    plain = fold(written).strip().replace("_", "-")
    for code, names in _LANGUAGES.items():
        is_regional = plain.startswith(f"{code}-") and code != "zh"  # Another region may use another Chinese script.
        if plain in names or is_regional:
            return code
    return written.strip().lower()


def typed_guardian(name: str, phone: str, language: str) -> Guardian:
    """Return the guardian that a person has typed. What is empty is left unsaid. Raises UserError."""
    name = " ".join(name.split())
    phone = " ".join(phone.split())
    for what, value in {"guardian's name": name, "phone number": phone, "language": language}.items():
        check_length(what, value, LONGEST_VALUE)
    if phone and not is_phone_number(phone):
        raise UserError(f"a phone number has at least {FEWEST_DIGITS} digits")
    return Guardian(name or None, phone or None, language_code(language) or None)


def give_guardian(session: Session, settings: Settings, actor: Actor, infant: Infant, guardian: Guardian) -> Record:
    """Record the values that are given, which then outrank the feed's and the roster's."""
    said = [name for name, value in asdict(guardian).items() if value is not None]
    if not said:
        raise UserError("give the guardian's name, phone number or language")
    writer = RecordWriter(session, settings, infant.id)
    earlier = [fact.event.guardian for fact in writer.record.facts.of(GuardianGiven) if fact.source is Source.PERSON]
    has_lost_number = guardian.phone not in (None, writer.record.guardian.phone)  # The guardian's name has changed.
    if earlier[-1:] != [guardian] or has_lost_number:
        writer.enter(actor, infant.id, GuardianGiven(guardian))
    actor.audit(session, Action.UPDATED, f"record: guardian's {', '.join(said)}", infant)
    return writer.save()


def log_call(
    session: Session, settings: Settings, actor: Actor, infant: Infant, call: Contacted, day: date | None = None
) -> Record:
    """Record a call to the family. It ends nothing: the infant stays on the board until a visit is booked."""
    check_length("note", call.note, _LONGEST_NOTE)
    writer = RecordWriter(session, settings, infant.id)
    today = settings.today(infant.unit)
    day = day or today
    check_day(writer.record, day, today)
    just_now = [fact for fact in writer.record.facts.of(Contacted) if fact.entered_at > now() - _SAME_CALL]
    if not any((fact.event, fact.day, fact.author) == (call, day, actor.name) for fact in just_now):
        writer.enter(actor, infant.id, call, day)
    actor.audit(session, Action.CONTACTED, f"the family, on {day}", infant)
    return writer.save()
