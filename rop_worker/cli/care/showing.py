"""`rop infant show` and `rop infant doubts`, which print what the records hold."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import typer

from rop_clinical import TreatmentDetails
from rop_worker.cli.care.records import (
    JsonOption,
    PatientArgument,
    UnitOption,
    chosen_units,
    joined,
    json_duties_in_words,
    reading,
    spoken,
)
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.escaping import printable

app = typer.Typer()


@app.command()
def show(
    patient: PatientArgument,
    unit: UnitOption = None,
    as_json: JsonOption = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Show an infant's identifiers, birth data, exams, treatments, and what it is owed."""
    from rop_worker.records.care.summary import summary_of
    from rop_worker.records.infants import find_infant
    from rop_worker.records.writer import read_record

    with reading(config, data_dir) as (session, _):
        infant = find_infant(session, patient, unit=unit)
        summary = summary_of(session, read_record(session, infant.id))
    if as_json:
        print(json.dumps(summary))
    else:
        print(*summary_lines(summary), sep="\n")


@app.command()
def doubts(
    unit: UnitOption = None, as_json: JsonOption = False, config: Config = None, data_dir: DataDir = None
) -> None:
    """List the exams that may be another infant's. Settle each with rop confirm, rop reassign or rop withdraw."""
    from rop_worker.records.care.due import exams_in_doubt

    with reading(config, data_dir) as (session, settings):
        rows = exams_in_doubt(session, chosen_units(settings, unit))
    if as_json:
        print(json.dumps(rows))
    else:
        print("\n".join(map(_doubt_line, rows)) or "No exam is in doubt.")


def _doubt_line(row: dict[str, Any]) -> str:
    parts = [
        row["exam"][:8],
        row["day"],
        f"{row['priority'] or 'no report':10}",
        row["patient_id"],
        row["unit"],
        spoken(row["name"]),
        f"in doubt: {', '.join(row['doubts'])}",
    ]
    if row["stated_name"]:
        parts.append(f"the images name {spoken(row['stated_name'])}")
    return printable(joined("  ", *parts))


def summary_lines(summary: dict[str, Any]) -> list[str]:
    """Put a record's summary into lines that are safe to print: who the infant is, its follow-up, and its course."""
    lines = [*_identity_lines(summary), *_follow_up_lines(summary), *_course_lines(summary)]
    return [printable(line) for line in lines]


def _identity_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Record   {summary['record']}"
    for each in summary["identifiers"]:
        yield "ID       " + joined("  ", each["patient_id"], each["issuer"], each["unit"], spoken(each["name"]))
    grams = summary["birth_weight_grams"]
    weight = f"{grams} g" if grams else ""
    birth = joined(", ", summary["born"], summary["gestational_age"], weight)
    yield f"Born     {birth or 'not known'}"
    for sentence in summary["disagreements"]:
        yield f"         {sentence}"


def _follow_up_lines(summary: dict[str, Any]) -> Iterator[str]:
    if summary["whereabouts"]:
        yield f"Where    {summary['whereabouts']}"
    if any(summary["guardian"].values()):
        yield "Guardian " + joined(", ", *summary["guardian"].values())
    if summary["due"]:
        yield f"Due      {summary['due']}"
        yield f"Owed     {json_duties_in_words(summary['owed'])}"
    if summary["appointment"]:
        yield "Booked   " + joined(", ", *summary["appointment"].values())
    if summary["to_arrange"]:
        yield f"Arrange  {summary['to_arrange']}"
    yield from map(_order_line, summary["orders"])
    if summary["closed"]:
        yield "Closed   " + joined(" to ", summary["closed"], summary["handed_over_to"])
    if summary["handed_over"]:
        yield f"         Still owed then: {json_duties_in_words(summary['handed_over'])}"


def _course_lines(summary: dict[str, Any]) -> Iterator[str]:
    events = [(exam["visit"], _exam_line(exam)) for exam in summary["exams"]]
    events += [(each["on"], f"examined, decision: {each['decision']}") for each in summary["bedside_exams"]]
    events += [(each["on"], _treatment_line(each)) for each in summary["treatments"]]
    events += [(day, "missed a visit") for day in summary["missed_visits"]]
    events += [(each["on"], f"deferred until {each['until']}: {each['reason']}") for each in summary["deferrals"]]
    events += [(each["on"], _call_line(each)) for each in summary["calls"]]
    events += [(each["on"], f"transferred to {each['to']}") for each in summary["transfers"]]
    # Only the day is compared, so that the events of one day keep the order above.
    for day, words in sorted(events, key=lambda event: event[0]):
        yield f"  {day}  {words}"


def _call_line(call: dict[str, Any]) -> str:
    outcome = "reached" if call["reached"] else "no answer"
    return joined(", ", "called the family", outcome, call["note"])


def _order_line(order: dict[str, Any]) -> str:
    words = [json_duties_in_words([order])]
    if order["stated_name"]:
        words.append(f"its images name {spoken(order['stated_name'])}")
    if order["acknowledged_by"]:
        words.append(f"acknowledged by {order['acknowledged_by']} at {order['acknowledged_at']}")
    else:
        words.append("not acknowledged by the unit")
    return f"Ordered  {'; '.join(words)}"


def _treatment_line(treatment: dict[str, str]) -> str:
    details = TreatmentDetails(**{each.name: treatment.get(each.name, "") for each in fields(TreatmentDetails)})
    return joined(", ", treatment["kind"], treatment["eye"], details.text)


def _exam_line(exam: dict[str, Any]) -> str:
    without_priority = "not yet reported" if exam["images"] else "withdrawn"
    words = [f"exam {exam['id'][:8]}", exam["priority"] or without_priority]
    if exam["signed"]:
        words.append("signed")
    if exam["doubts"]:
        words.append(f"in doubt ({', '.join(exam['doubts'])})")
    return ", ".join(words)
