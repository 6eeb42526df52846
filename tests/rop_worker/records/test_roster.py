"""Rosters as wards keep them: sheets, headings, IDs and dates, and what is said of the parts that are not used."""

import os
import subprocess
import sys
from datetime import date, datetime, timedelta

import pytest
from openpyxl import Workbook

from rop_worker.config.settings import Settings
from rop_worker.ledger import Infant, open_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.monitoring.metrics import Metrics
from rop_worker.records.birth.enrolment import enrol_from_rosters
from rop_worker.records.birth.roster import read_roster
from rop_worker.records.birth.roster_review import review_roster

TODAY = date(2026, 12, 28)
BORN = date(2026, 11, 5)
SWAPPED = date(2026, 5, 11)
HEAD = ["Patient ID", "DOB", "GA", "BW"]
INFANT = ("A1", {BORN}, "26+5", 840)


@pytest.fixture
def from_csv(tmp_path):
    def read(*lines):
        (tmp_path / "roster.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_roster(tmp_path / "roster.csv", TODAY)

    return read


@pytest.fixture
def from_workbook(tmp_path):
    def read(sheets, *, merged=(), hidden=(), formats=()):
        book = Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in rows:
                sheet.append(row)
        for cells in merged:
            book.worksheets[0].merge_cells(cells)
        for cell, number_format in formats:
            book.worksheets[0][cell].number_format = number_format
        book.save(tmp_path / "roster.xlsx")
        return read_roster(tmp_path / "roster.xlsx", TODAY)

    return read


def infants(roster):
    return [(row.patient_id, row.born, str(row.entry.gestational_age), row.entry.weight_grams) for row in roster.rows]


def said(roster, *, faults=True):
    return [roster.in_words(each) for each in review_roster(roster, TODAY).remarks if each.is_fault is faults]


@pytest.mark.parametrize(
    "text",
    [
        'MRN (as on the camera),DOB [d/m/y],"GA\n(weeks+days, e.g. 26+3)","BW (e.g. 0.9 kg)"\nA1,5/11/26,26+5,.84',
        '"Patient ID\nnot the mother\'s","Date of\nbirth\nMM/DD/YYYY",GA (total days),Wt\nA1,11/05/2026,187,840',
        "Patient ID,DOB,Gestational age,,Birth weight\n,DD/MM/YYYY,Weeks,Days,kg\nA1,05/11/2026,26,5,0.84",
        ",,Gestation,,\nPatient ID,DOB,Weeks,Days,BW\nA1,2026-11-05,26,5,840",
        "Patient,Date of,Gestational,Birth\nID,birth,age,weight (g)\nA1,2026-11-05,26+5,840",
        "Mother,,Baby,,Current,,At birth,\nID,DOB,ID,DOB,GA,Weight,GA,Weight\nM,1/1/90,A1,5 Nov 26,33,1900,26+5,840",
        "ID,DOB,GA (corrected),Weight (today),GA,Weight\nA1,2026-11-05,33+0,1900,26+5,840",
        "Current inpatients\nID,DOB,GA,Weight\nNovember 2026\nA1,2026-11-05,26+5,840\nTotal: 1,,,840",
        "MRN,DOB,GA,BW,Notes\nas on the camera,day first,weeks+days,(kg),\nA1,05/11/2026,26+5,0.84,x",
        "ID,DOB,GA (at ROP screen),Weight (last),GA,Weight\nA1,2026-11-05,33+0,1900,26+5,840",
        ",,First examination,,Delivery,\nID,DOB,GA,Weight,GA,Weight\nA1,2026-11-05,33+0,1900,26+5,840",
        "Cot,Name,ID,DOB,GA,BW\n1,Min,A1,2026-11-05,26+5,840\n2,Empty\nTotal,,1\nMean,,,,26.7,840",
        "ID,DOB,GA,BW\n2026-11-01\nA1,2026-11-05,26+5,840\nMedian,,26,840\nPrinted on:,28/12/2026",
        "Status,ID,DOB,GA,BW\nUpdated,A1,2026-11-05,26+5,840",
        "ID,DOB,GA,BW\nA1,2026-11-05,26+5,1 lb 13.63 oz",
        "ID,DOB,GA (weeks),GA (days 0-6),BW\nA1,2026-11-05,26,5,840",
    ],
)
def test_headings_may_carry_hints_and_take_two_rows(from_csv, text):
    roster = from_csv(text)
    assert (infants(roster), said(roster)) == ([INFANT], [])


def test_a_second_table_has_its_own_columns(from_csv):
    roster = from_csv(
        "ID,DOB,GA,BW", "A1,2026-11-05,26+5,840", "Bay two", "BW (kg),GA,DOB,ID", ".84,26+5,2026-11-05,A1"
    )
    assert (infants(roster), said(roster)) == ([INFANT, INFANT], [])


def test_merged_cells_cover_headings_and_twins(from_workbook):
    rows = [[*HEAD[:3], None, "BW"], [None, None, "Weeks", "Days"], ["A1", BORN, 26, 5, 840], ["A2", *[None] * 3, 790]]
    merged = ("A1:A2", "B1:B2", "C1:D1", "E1:E2", "B3:B4", "C3:C4", "D3:D4", "A5:E5")
    roster = from_workbook({"Ward": [*rows, ["December"]]}, merged=merged)
    assert (infants(roster), said(roster)) == ([INFANT, ("A2", {BORN}, "26+5", 790)], [])


def test_every_visible_sheet_is_used_or_named(from_workbook):
    sheets = {
        "Notes": [["Ask the ward clerk"], [BORN, "Columns changed"]],
        "November": [[*HEAD, "Name", "Consultant"], ["A1", BORN, "26+5", 840, "Ada Okafor", "X"]],
        "December": [["BW (kg)", "MRN", "DOB"], [0.84, "A1", "05/11/2026"]],
        "Old": [HEAD, ["A1", BORN, "26+5", 840], ["H1", BORN, "27+0", 900]],
        "Okafor": [["B7", BORN, "25+0", 700]],
    }
    roster = from_workbook(sheets, hidden=["Old"])
    assert [row.place for row in roster.rows] == ["line 2 of sheet 2", "line 2 of sheet 3"]
    assert said(roster) == [
        'sheet 4 "Old": line 3: not used; an infant under a year old is on no visible sheet',
        "sheet 5: line 1: not used; it may be an infant's, but no headings fit it",
    ]
    notes = said(roster, faults=False)
    assert notes[0].startswith('sheet 1 "Notes": it is not used')
    assert notes[1] == 'sheet 2 "November": column F "Consultant" is not used'


@pytest.mark.parametrize(
    ("written", "patient_id"),
    [
        ('="0048213"', "0048213"),
        ("'0048213", "0048213"),
        ("48213.0", "48213"),
        ("1,048,213.00", "1048213"),
        ("12.345", "12.345"),
        ("48\N{NO-BREAK SPACE}213", "48 213"),
        ("'48,213", "48,213"),
        ("12E345", "12E345"),
        ("12-03-45", "12-03-45"),
        *((lost, "") for lost in ("4.10277E+11", "4,1E+11", "03-Dec", "Mar-26", "12/03/2026", "#REF!", "#####")),
    ],
)
def test_an_id_is_repaired_or_refused(from_csv, written, patient_id):
    roster = from_csv("ID;GA", f"{written};26+5")
    assert roster.rows[0].patient_id == patient_id
    assert [fault[:16] for fault in said(roster)] == ([] if patient_id else ["line 2: not used"])


def test_a_workbooks_id_is_what_its_cell_shows(from_workbook):
    ids = [48213, 48213, 48213, 410277123456, 4102771234567890123, datetime(2026, 3, 12), "48.213"]
    formats = [("A2", "0000000"), ("A3", '"N-"000\\-000'), ("A4", "#,##0"), ("A5", "0.00E+00")]
    roster = from_workbook({"Ward": [["ID", "GA"], *([each, 26] for each in ids)]}, formats=formats)
    assert [row.patient_id for row in roster.rows] == [
        "0048213",
        "N-048-213",
        "48213",
        "410277123456",
        "",
        "",
        "48.213",
    ]


@pytest.mark.parametrize(
    "written",
    ["46331", "46331,6", "2026-11-05T14:30Z", "202611051430", "05-Nov-26 2:30 PM", "Thursday, November 5th, 2026"],
)
def test_a_date_that_needs_no_order(from_csv, written):
    assert from_csv("ID;DOB;GA", f"A1;{written};26").rows[0].born == {BORN}


@pytest.mark.parametrize(
    ("heading", "cells", "born"),
    [
        ("DOB", ["05/11/2026", "25/10/2026"], {BORN}),
        ("DOB", ["05/11/2026 14:30", "10/25/2026"], {SWAPPED}),
        ("DOB", ["05.11.26", "25.10.26"], {BORN}),
        ("DOB (YY-MM-DD)", ["26-11-05"], {BORN}),
        ("DOB mm/dd/yyyy", ["05/11/2026"], {SWAPPED}),
        ("DOB", ["05/11/2026", "2026-10-25"], {BORN, SWAPPED}),
        ("DOB", ["05/11/2026", "25/10/2026", "10/25/2026"], {BORN, SWAPPED}),
        ("DOB (DD/MM/YYYY)", ["05/11/2026", "10/25/2026"], {BORN, SWAPPED}),
        ("DOB", ["26-11-05"], {BORN, date(2005, 11, 26)}),
    ],
)
def test_the_whole_column_settles_a_date_or_we_say_so(from_csv, heading, cells, born):
    roster = from_csv(f"ID,{heading},GA", *(f"A{number},{cell},26" for number, cell in enumerate(cells)))
    assert (roster.rows[0].born, roster.rows[0].can_enrol(TODAY)) == (born, True)
    assert ["ambiguous" in fault for fault in said(roster)] == ([True] if len(born) > 1 else [])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("ID,GA,Wt when born\nA1,26,840", 'column C "Wt when born" is not used, and may hold birth data'),
        ("ID,GA,,BW\nA1,26,5,840", "column C is not used, and may hold the gestation's days"),
        ("ID,GA,ID,GA\nA1,26,A2,26", 'column C "ID" is not used, since column A "ID" means the same'),
        ("ID,DOB\nA1,2026-11-05", "no column is named as the gestational age"),
        ("A0,26+1\nID,GA\nA1,26", "line 1: not used; it may be an infant's"),
        ("ID,Name,GA\n,Ada Okafor,", "line 2: not used; it has no patient ID"),
        ("ID,Name,GA\nA1,Ada Okafor,", "line 2: not used; it has no birth date"),
        ("ID,GA\nA1,\nID,GA\nA2,26", "line 2: not used; it has no birth date"),
        ("ID,Name,GA\nM1,Twin 1,26\nM1,Twin 2,26", "line 3: it has the patient ID of line 2, and another name"),
        ("ID,GA\nA1 & A2,26", "line 2: its patient ID may be two"),
        ("ID,Name,GA\n,Min,26", "line 2: not used; it has no patient ID"),
        ("ID,GA,Days (on oxygen)\nA1,26,5", 'column C "Days (on oxygen)" is not used'),
        ("ID,GA,BW (lb)\nA1,26,2.3", "line 2: the birth weight is not in grams"),
        ("ID,Name,GA,Notes\n,Ada Okafor,,(sepsis)\nA1,,26", "line 2: not used; it has no patient ID"),
        ("ID,DOB,GA\nA1,2027-11-05,26", "line 2: its birth date is in the future"),
    ],
)
def test_what_may_have_lost_an_infant_or_its_data_is_a_fault(from_csv, text, fault):
    (found,) = said(from_csv(text))
    assert found.startswith(fault)


def test_a_row_that_is_taken_for_headings_is_not_quoted(from_csv):
    roster = from_csv("ID,GA,Notes", "pending,(awaited),sepsis", "A1,26,")
    assert said(roster, faults=False) == ['column C "Notes" is not used']


def test_other_sheets_are_at_fault_only_for_an_infant_who_may_be_missing(from_workbook):
    sheets = {
        "Ward": [HEAD, ["A1", BORN, "26+5", 840]],
        "Weights": [["Patient ID", "Date", "GA", "Weight"], ["A1", TODAY, "34+2", 1900]],
        "Exams": [["Patient ID", "Stage"], ["A1", 1], ["B2", 0]],
        "2019": [["UHID", "Born on", "POG"], ["K12345", date(2019, 3, 2), "27+1"]],
        "Mothers": [["ID", "DOB"], ["M1", date(1995, 1, 20)]],
    }
    roster = from_workbook(sheets)
    assert infants(roster)[:-1] == [INFANT]
    assert said(roster) == ['sheet 3 "Exams": line 3: not used; it may be an infant\'s, but no headings fit it']


@pytest.mark.parametrize(("cell", "is_fault"), [(SWAPPED, True), (date(2026, 11, 15), False)])
def test_a_column_that_a_spreadsheet_half_converted_is_a_fault(from_workbook, cell, is_fault):
    roster = from_workbook({"Ward": [HEAD, ["A1", cell, 26], ["A2", "25/10/2026", 26]]})
    assert any("may have exchanged day and month" in fault for fault in said(roster)) == is_fault


def test_an_infant_with_a_record_may_be_hidden_or_have_its_id_regrouped(tmp_path, from_workbook):
    born = date.today() - timedelta(days=20)
    settings = Settings(data_dir=tmp_path, roster=tmp_path / "roster.xlsx")
    with open_ledger(settings, upgrade=True) as ledger:
        from_workbook({"Ward": [HEAD, ["A1", born, 26], [48213, born, 27]]})
        enrol_from_rosters(settings, ledger)
        from_workbook({"Ward": [HEAD, ["48.213", born, 27, 900]], "Old": [HEAD, ["A1", born, 26]]}, hidden=["Old"])
        (result,) = enrol_from_rosters(settings, ledger)
        with ledger.read() as session:
            assert {infant.patient_id for infant in session.query(Infant)} == {"A1", "48213"}
    assert result.warning is None


def test_one_units_missing_roster_stops_no_other_and_every_row_is_counted(tmp_path):
    born = date.today() - timedelta(days=20)
    lines = ["ID,Name,DOB,GA", f"007,Zoë,{born},26", f"B,,{born},soon", f"7,,{born - timedelta(days=1)},27"]
    (tmp_path / "b.csv").write_text("\n".join([*lines, "4.1E+11,,,27", "OLD,,2019-01-05,x"]), encoding="utf-8")
    units = {"a": {"roster": tmp_path / "absent.csv"}, "b": {"roster": tmp_path / "b.csv"}}
    settings = Settings(data_dir=tmp_path, units=units)
    with open_ledger(settings, upgrade=True) as ledger:
        metrics = Metrics(settings, ledger, Spool(settings.data_dir))
        for _ in range(2):
            results = enrol_from_rosters(settings, ledger)
            metrics.count_rosters(results)
        with ledger.read() as session:
            assert {infant.patient_id for infant in session.query(Infant)} == {"007", "B"}
        value = metrics.registry.get_sample_value
        assert [value("rop_roster_unreadable", {"unit": unit}) for unit in "ab"] == [1, 0]
        for outcome, number in {"used": 1, "doubtful": 1, "refused": 2, "ignored": 1}.items():
            assert value("rop_roster_rows", {"unit": "b", "outcome": outcome}) == number
    assert "unit a: the roster cannot be read" in results[1].warning

    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "rop_worker", "due", "--on", str(born + timedelta(days=99))]
    assert "Zoë" in subprocess.check_output([*command, "--data-dir", settings.data_dir], env=ascii_only).decode()
