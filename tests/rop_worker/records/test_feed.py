"""Every record number leads to one record, and a newborn without birth data is put before a person."""

from datetime import timedelta

import pytest
from pydantic import SecretStr
from sqlalchemy import update

from harness.servers.contacts import MailServer
from rop_worker.ledger import Infant, ListedNewborn, now
from rop_worker.pipeline.notify.task import Notifier
from rop_worker.pipeline.receive.adt import Rejected
from rop_worker.records.birth.enrolment import enrol_from_rosters
from rop_worker.records.upkeep import tidy_listed_newborns
from tests.support.drawing import not_drawn
from tests.support.infants import BORN, PRETERM, adt, ago, assert_cache_is_true, feed, images_of
from tests.support.pipeline import one_database

pytestmark = not_drawn
NICU = "PV1|1|I|NICU^3"
TERM = "OBX|1|NM|76516-4||39|wk"


def records(pipeline):
    """The IDs of each record that is owed something."""
    rows = pipeline.rows(Infant)
    return sorted(
        "+".join(sorted(row.patient_id for row in rows if row.record_id == one.id)) for one in rows if one.due
    )


def photograph(pipeline, patient, issuer=""):
    images = images_of(patient, 0, sides="R", patient_name="Example^Ada", attributes={"IssuerOfPatientID": issuer})
    pipeline.receive(*images)


def test_each_record_number_leads_to_one_record_in_either_order(pipeline, rop, tmp_path):
    (tmp_path / "roster.csv").write_text(f"id,dob,ga\nE1,{BORN},27\nE2,{BORN},27\n")
    rostered = pipeline.settings.model_copy(update={"roster": tmp_path / "roster.csv"})
    feed(pipeline, adt("A01", "E1^^^REGION^EPI~M1^^^WARD&1.2.3&ISO^MR~X^^^PAYER^SN", *PRETERM))
    enrol_from_rosters(rostered, pipeline.ledger)
    photograph(pipeline, "M1", "1.2.3")
    photograph(pipeline, "M2", "ward")
    feed(pipeline, adt("A08", "E2^^^REGION^EPI~M2^^^&1.2.3&ISO^MR"), adt("A08", "E1^^^region", name="New^Name"))
    assert records(pipeline) == ["E1+M1", "E2+M2"]
    assert rop("infant", "show", "E1", "--json")["identifiers"][0]["name"] == "New^Name"

    feed(pipeline, adt("A47", "E1^^^REGION^EPI~M3^^^WARD^MR", "MRG|M1^^^WARD^MR"))
    assert rop("infant", "show", "E1", "--json")["patient_id"] == "M3"
    rop("infant", "unmerge", "E2")
    feed(pipeline, adt("A08", "E2^^^REGION^EPI~M2^^^WARD^MR"))
    assert records(pipeline) == ["E1+M1+M3", "E2", "M2"]
    assert_cache_is_true(pipeline)


def test_one_number_from_two_authorities_and_a_newborn_without_a_birth_date(pipeline, rop, tmp_path):
    (tmp_path / "roster.csv").write_text(f"id,dob,bw\n7,{BORN},990\n")
    feed(pipeline, adt("A01", "7^^^WARD^MR~7^^^REGION^PI", *PRETERM), adt("A01", "8", NICU, born="19000101"))
    photograph(pipeline, "7")
    (result,) = enrol_from_rosters(
        pipeline.settings.model_copy(update={"roster": tmp_path / "roster.csv"}), pipeline.ledger
    )
    rop("infant", "enrol", "8")
    assert (records(pipeline), result.warning) == (["7+7", "8"], None)
    assert rop("infant", "show", "8", "--json")["identifiers"][0]["name"] == "Example^Ada"


@one_database
def test_a_mothers_or_a_twins_number_joins_nobody(pipeline, rop):
    twins = [adt("A01", f"{twin}^^^W^MR~MUM^^^W^PI", *PRETERM) for twin in ("A", "B")]
    feed(pipeline, *twins, adt("A08", "A^^^W^MR~MUM^^^W^PI"), adt("A08", "B^^^W^MR~MUM^^^W^PI"))
    assert records(pipeline) == ["A", "B"]

    feed(pipeline, adt("A01", "C^^^W^MR~HER^^^W^MR", *PRETERM), adt("A08", "HER^^^W", born=ago(9000), died="Y"))
    feed(pipeline, adt("A01", "D^^^W^MR~E^^^W^MR", *PRETERM), adt("A01", "E^^^W^MR~D^^^W^MR", *PRETERM, name="Twin"))
    assert records(pipeline) == ["A", "B", "C", "D", "E"]

    feed(pipeline, adt("A01", "MA^^^W^MR~F^^^W^MR", *PRETERM))
    with pytest.raises(Rejected, match="perhaps a twin's"):
        feed(pipeline, adt("A01", "MA^^^W^MR~G^^^W^MR", *PRETERM, name="Example^Bea"))


def test_later_messages_settle_a_listed_newborn(pipeline, rop):
    def listed():
        return sorted(each["patient_id"] for each in rop("infant", "newborns", "--json"))

    feed(pipeline, *(adt("A01", f"{each}^^^W", NICU) for each in ("EARLY", "TERM", "DIED", "OLD")))
    feed(pipeline, adt("A01", "WELL", "PV1|1|I|NURSERY"), adt("A01", "MOTHER", NICU, born=ago(9000)))
    feed(pipeline, adt("A01", "UNREAD", "OBX|1|SN|8339-4||<^1500|g"), adt("A01", "UNDATED", *PRETERM, born="00000000"))
    assert listed() == ["DIED", "EARLY", "OLD", "TERM", "UNDATED", "UNREAD"]
    feed(
        pipeline,
        adt("A08", "EARLY", *PRETERM),
        adt("A08", "UNDATED"),
        adt("A08", "TERM", TERM),
        adt("A02", "TERM", NICU),
        adt("A08", "DIED", died="Y"),
        adt("A47", "NEW^^^W", "MRG|OLD^^^W"),
        adt("A03", "UNREAD"),
    )
    assert (listed(), records(pipeline)) == (["NEW", "UNREAD"], ["EARLY", "UNDATED"])
    assert rop("infant", "show", "EARLY", "--json")["location"] == "NICU 3"
    feed(pipeline, adt("A08", "DIED", died="N"), adt("A08", "DIED", died="Y", minute=0))
    assert listed() == ["DIED", "NEW", "UNREAD"] and pipeline.metric("rop_listed_newborns") == 3
    assert "TERM" not in str([vars(row) for row in pipeline.rows(ListedNewborn)])

    with pipeline.ledger.write() as session:
        session.execute(update(ListedNewborn).values(since=now() - timedelta(weeks=27)))
    tidy_listed_newborns(pipeline.settings, pipeline.ledger)
    assert pipeline.rows(ListedNewborn) == []


@one_database
def test_a_person_is_told_of_listed_newborns_and_settles_them(pipeline, rop):
    feed(pipeline, *(adt("A01", f"SECRET-{each}^^^W^MR~E{each}^^^R^PI~MUM^^^R^ZZ", NICU) for each in "ABCD"))
    with MailServer() as mail:
        contacts = {"coordinator": (SecretStr(mail.url("office")),), "overdue_list_at": now().min.time()}
        notifier = Notifier(pipeline.settings.model_copy(update=contacts), pipeline.ledger, pipeline.metrics)
        while notifier.send_next():
            pass
        ((_, text),) = mail.take()
    assert "4 newborns" in text and "SECRET" not in text

    rop("infant", "enrol", "SECRET-A", "--gestation", "27+2")
    shown = rop("infant", "show", "EA", "--json")
    assert (shown["born"], shown["gestational_age"], shown["location"]) == (str(BORN), "27+2", "NICU 3")
    rop("infant", "dismiss", "SECRET-B")
    feed(pipeline, adt("A02", "SECRET-B^^^W^MR", NICU))
    rop("infant", "erase", "SECRET-C", "--yes")
    assert [each["patient_id"] for each in rop("infant", "newborns", "--json")] == ["SECRET-D"]
    photograph(pipeline, "ED")
    tidy_listed_newborns(pipeline.settings, pipeline.ledger)
    feed(pipeline, adt("A08", "SECRET-B^^^W^MR", *PRETERM))
    assert (records(pipeline), pipeline.rows(ListedNewborn)) == (["EA+SECRET-A", "ED+SECRET-D", "SECRET-B"], [])
