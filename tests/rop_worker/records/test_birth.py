import subprocess
import sys
from dataclasses import replace
from datetime import date

import pytest
from openpyxl import Workbook
from pydicom import Dataset

from harness.findings import SITE, header, report_of
from reports import Birth
from rop_clinical import Age
from rop_worker.config.settings import Settings
from rop_worker.pipeline.runtime.checks import run_checks
from rop_worker.records.birth.roster import read_roster

AGE = Age.of(26, 3)


def find_birth(source, roster):
    document = report_of([], site=replace(SITE, roster=roster), header=source)
    return document.birth, document.flag_texts


@pytest.fixture
def look_up(tmp_path):
    def find(content, encoding="utf-8", **changes):
        (tmp_path / "roster.csv").write_bytes(content.encode(encoding))
        return find_birth(header(**changes), tmp_path / "roster.csv")

    return find


@pytest.mark.parametrize(
    "content",
    [
        "patient_id,gestational_age,birth_weight_g\nTEST-0042,26+3,1040\n",
        "\ufeffMRN;GA;Birth weight (kg)\r\n;;\r\n test-0042 ;26w3d;1,04\r\n",
        'Ward 7, March\n\nPatient ID,Name,GA at birth,BW (grams)\nTEST-0042,"A, B",26 3/7,"1,040"\n',
        "Hospital No.\tGA weeks\tGA days\tBirthweight\rTEST-0042\t26.0\t3\t1040.0\r",
        "id,weight (kg),Birth weight,Gestation\nTEST-0042,2.1,1.04 kg,26 weeks 3 days\nOTHER,x,y,z\n",
        "id;ga_days;weight_g;issuer\nTEST-0042;185;1.040;NICU\nTEST-0042;200;900;ELSEWHERE\n",
        "id,ga,bw kg,days\nTEST-0042,26+3,\uff11\uff0e04,5\n",
        "id,GA,GA at birth,bw\nTEST-0042,34+1,26+3,1040\n",
        "id,GA weeks,GA days,Birth GA weeks,Birth GA days,bw\nTEST-0042,34,1,26,3,1040\n",
        "id,ga,bw\nTEST-0042,26+3,n/a\nTEST-0042,26+3 wks,1 040 g\n",
    ],
)
def test_a_roster_is_read_as_a_clerk_saves_it(look_up, content):
    assert look_up(content) == (Birth(AGE, 1040), [])


@pytest.mark.parametrize(
    ("rows", "expected", "fault"),
    [
        ("TEST-0042,26.3,840,", Birth(None, 840), "line 2: the gestational age is a decimal"),
        ("TEST-0042,26+9,840,", Birth(None, 840), "line 2: the gestational age is not written"),
        ("TEST-0042,263,840,", Birth(None, 840), "line 2: the gestational age is not written"),
        ("TEST-0042,26+3,0.84,", Birth(AGE), "line 2: the birth weight is not between"),
        ("TEST-0042,26+3,2 lb 3,", Birth(AGE), "line 2: the birth weight is not a number"),
        ("TEST-0042,26+3,1,240,2026-01-05", Birth(), "line 2: it has more cells"),
        ("TEST-0042,26+3,840,2026-01-06", Birth(), "line 2 is not used: its birth date"),
        ("TEST-0042,26+3,840,\nTEST-0042,26+3,910,", Birth(), "line 2, line 3 are not used"),
        ('OTHER,"26+3,840,\nTEST-0042,26+3,840,', Birth(), "quotation mark"),
    ],
)
def test_a_bad_row_is_named_without_its_values(look_up, caplog, rows, expected, fault):
    birth, (flag,) = look_up(f"id,ga,bw_g,dob\n{rows}\n")
    assert (birth, fault in flag, fault in caplog.text) == (expected, True, True)
    assert not any(detail in caplog.messages[0] for detail in ("0042", "26", "840"))


@pytest.mark.parametrize(
    "todays", ["GA 34+1 corrected", "GA 34 weeks (corrected)", "corrected-GA 34", "c.GA 34+1", "postmenstrual GA 34"]
)
def test_todays_age_in_a_comment_is_not_the_age_at_birth(todays):
    assert find_birth(header(PatientComments=todays), None)[0] == Birth()
    assert find_birth(header(PatientComments=f"GA 26+3 {todays}"), None)[0] == Birth(AGE)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_roster_may_be_unicode_text(look_up, encoding):
    assert look_up("\ufeffid\tga\tbw\r\nTEST-0042\t26+3\t840\r\n", encoding) == (Birth(AGE, 840), [])


def test_a_roster_may_be_a_workbook(tmp_path):
    workbook = Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (["Ward 7"], [], ["MRN", "DOB", "GA", "BW (kg)"], ["TEST-0042", date(2026, 1, 5), "26+3", 0.84]):
        sheet.append(row)
    workbook.save(tmp_path / "roster.xlsx")
    assert find_birth(header(), tmp_path / "roster.xlsx") == (Birth(AGE, 840, date(2026, 1, 5)), [])
    (tmp_path / "roster.xlsx").write_text("cut off")
    assert "the roster is damaged" in find_birth(header(), tmp_path / "roster.xlsx")[1][0]


@pytest.mark.parametrize(
    ("content", "name", "sex"),
    [
        ("id,ga,Baby's name,Mother's name,Sex\n1,26,น้ำ  ผึ้ง,Sita,Boy".encode(), "น้ำ ผึ้ง", "M"),
        (b"id,ga,First name,Surname,Gender\n1,26,Ada,Okafor,f\nTotal,26,,,", "Okafor^Ada", "F"),
        ("id,ga,name,sex\n1,26,Zoë,1".encode("cp1252"), "", ""),
    ],
)
def test_a_roster_may_give_name_and_sex(tmp_path, content, name, sex):
    (tmp_path / "roster.csv").write_bytes(content)
    (row,) = read_roster(tmp_path / "roster.csv").rows
    assert (row.name, row.sex) == (name, sex)


def test_the_roster_is_read_without_the_slow_imports():
    code = "import sys, rop_worker.records.birth.roster; print({'pydicom', 'numpy', 'reportlab'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_roster_that_cannot_be_read_is_a_flag(look_up, tmp_path):
    assert "save it as CSV UTF-8" in look_up("id,ga\nTEST-0042,26+3\n", "utf-16-le")[1][0]
    assert "No such file" in find_birth(header(), tmp_path / "absent.csv")[1][0]
    assert look_up("id,name,ga\nTEST-0042,Zoë,26+3\n", "cp1252") == (Birth(AGE), [])


def test_the_birth_date_confirms_an_id_without_its_zeros_and_is_never_guessed(look_up):
    assert look_up("id,ga,dob\n42,26+3,05/01/2026\n", PatientID="0042")[0].gestational_age == AGE
    assert look_up("id,ga,dob\n0,26+3,05/01/2026\n", PatientID="") == (Birth(), [])
    birth, (flag,) = look_up("id,ga\n1 042.0,26+3\n", PatientID="01042")
    assert (birth, "reformatted" in flag) == (Birth(), True)
    assert look_up("id,ga,dob\nTEST-0042,26+3,5 Jan 2026\n", PatientBirthDate="")[0].born == date(2026, 1, 5)
    birth, (flag,) = look_up("id,ga,dob\nTEST-0042,26+3,02/01/2026\n", PatientBirthDate="")
    assert (birth.born, "ambiguous" in flag) == (None, True)


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("GA 26+3, BW 840 g", Birth(AGE, 840)),
        ("Birth weight: 0,84kg. Gestational age at birth = 26w3d; CGA 32+6", Birth(AGE, 840)),
        ("GA 26 weeks, 3 doses of surfactant", Birth(Age.of(26))),
        ("corrected GA 32+6, weight 1800 g", Birth()),
        ("GA 26.3 BW 2 lb", Birth()),
        ("GA 26+9", Birth()),
        ("BW 1kg 200g", Birth()),
        ("GA 26+3 GA 32+6", Birth()),
    ],
)
def test_labelled_comments_are_read_and_todays_values_are_not(comment, expected):
    assert find_birth(header(PatientComments=comment, PatientWeight="1.8"), None) == (expected, [])


def test_coded_items_are_read_and_a_roster_that_differs_outranks_them_with_a_flag(look_up):
    item, name, unit = Dataset(), Dataset(), Dataset()
    name.CodeValue, unit.CodeValue, item.NumericValue = "76516-4", "d", 185
    item.ConceptNameCodeSequence, item.MeasurementUnitsCodeSequence = [name], [unit]
    assert find_birth(header(AcquisitionContextSequence=[item]), None) == (Birth(AGE), [])
    birth, (flag,) = look_up("id,ga,bw\nTEST-0042,27+0,840\n", AcquisitionContextSequence=[item])
    assert (birth, "differ on the gestational age" in flag) == (Birth(Age.of(27), 840), True)


def test_check_lists_every_bad_row(tmp_path):
    (tmp_path / "roster.csv").write_text("id,ga\nA,26+3\n\nB,soon\n,27+0\nA,28+0\n")
    details = []
    for check in run_checks(Settings(data_dir=tmp_path, roster=tmp_path / "roster.csv")):
        details += [check.detail[:6]] * (check.name == "roster" and not check.ok)
        if len(details) == 3:  # Before the model is loaded.
            break
    assert details == ["line 4", "line 5", "line 6"]
