from datetime import timedelta

import pytest
from prometheus_client import generate_latest
from sqlalchemy import update

from harness.fake_grader import Shows
from rop_clinical import ImageFindings, Refusal
from rop_clinical.record import Closure
from rop_worker.config.settings import Settings
from rop_worker.ledger import Delivery, DeliveryState, Exam, ExamState, Image, Infant, Precedence, now
from rop_worker.ledger.storage.grades import SavedFrame
from rop_worker.monitoring.metrics import Metrics
from rop_worker.monitoring.sender_metrics import MAX_SENDERS, tally
from tests.support.infants import PRETERM, adt, feed
from tests.support.pipeline import one_database, photograph


def change(pipeline, statement):
    with pipeline.ledger.write() as session:
        session.execute(statement)


def sent(pipeline, sender, days_ago, *refusals):
    image = Image(sender=sender, received_at=now() - timedelta(days=days_ago))
    with pipeline.ledger.write() as session:
        tally(session, image, [SavedFrame(None, ImageFindings("", None, refusal)) for refusal in refusals])


def test_an_urgent_exam_is_followed_from_any_process(pipeline, tmp_path):
    def elsewhere(name, **labels):
        return Metrics(pipeline.settings, pipeline.ledger, pipeline.spool).registry.get_sample_value(name, labels)

    (pacs := tmp_path / "pacs").mkdir()
    pipeline.send_to(f"{pacs.as_uri()}?objects=pdf,images")
    pipeline.receive(photograph("R", Shows.STAGE_THREE), photograph("L"), close=False)
    assert (elsewhere("rop_exams_due"), elsewhere("rop_oldest_due_exam_seconds")) == (0, 0)  # It is still open.
    assert elsewhere("rop_oldest_waiting_exam_seconds") > 0
    pipeline.receive()
    assert elsewhere("rop_exams_due") == 1 and elsewhere("rop_oldest_due_exam_seconds") > 0

    pipeline.grade()
    assert (elsewhere("rop_exams_due"), elsewhere("rop_urgent_reports_total")) == (0, 1)
    assert elsewhere("rop_last_urgent_report_timestamp_seconds") == pytest.approx(now().timestamp(), abs=60)
    assert elsewhere("rop_oldest_undelivered_urgent_report_seconds") > 0
    assert elsewhere("rop_reported_exams", window="recent", priority="urgent") == 1
    assert pipeline.metric("rop_frame_probability_count") == 2

    pipeline.deliver()
    change(pipeline, update(Delivery).where(Delivery.kind == "image").values(state=DeliveryState.PENDING, error="away"))
    assert elsewhere("rop_oldest_undelivered_urgent_report_seconds") == 0  # Only its images are on their way.
    assert elsewhere("rop_failing_deliveries", destination=pacs.as_uri()) == 2

    # A resend and a regrade are neither new exams nor new images.
    change(pipeline, update(Delivery).values(state=DeliveryState.PENDING))
    change(pipeline, update(Exam).values(regrades=1, due_at=now(), last_received_at=now() - timedelta(days=8)))
    pipeline.skip_waits()
    pipeline.grade()
    pipeline.deliver()
    assert pipeline.exam()["revision"] == 2
    assert [pipeline.metric("rop_exam_seconds_count", until=until) for until in ("issued", "delivered")] == [1, 1]
    assert elsewhere("rop_sender_frames", sender="CAMERA", window="recent") == 2
    assert [elsewhere("rop_reported_exams", window=w, priority="urgent") for w in ("recent", "baseline")] == [0, 1]
    assert b"secret" not in generate_latest(pipeline.metrics.registry).lower()


def test_a_senders_habits_and_ungradable_share(pipeline):
    sent(pipeline, "CAM@192.0.2.1", 60, Refusal.DARK)
    sent(pipeline, "CAM@192.0.2.1", 17, None, None, None, Refusal.BLURRED)
    sent(pipeline, "CAM@192.0.2.1", 3, Refusal.VIDEO)
    sent(pipeline, "CAM@192.0.2.2", 2, None, Refusal.DARK, Refusal.FAILED)
    sent(pipeline, "CAM@192.0.2.1", 2, Refusal.GLARE, Refusal.DARK)

    def metric(name, **labels):
        return pipeline.metric(f"rop_sender_{name}", sender="CAM", **labels)

    assert [metric("ungradable_ratio", window=window) for window in ("recent", "baseline")] == [0.75, 0.25]
    assert (metric("active_days"), metric("longest_gap_seconds")) == (3, 14 * 86400)
    assert now().timestamp() - metric("last_image_timestamp_seconds") == pytest.approx(2 * 86400, abs=60)


def test_many_titles_make_few_labels_and_crowd_out_no_regular_sender(pipeline):
    for days_ago in (7, 14):
        sent(pipeline, "WARD@192.0.2.1", days_ago, None)
    for number in range(MAX_SENDERS + 5):
        sent(pipeline, f"A{number}@192.0.2.1", 0, None)
    (frames,) = (family for family in pipeline.metrics.registry.collect() if family.name == "rop_sender_frames")
    senders = {sample.labels["sender"] for sample in frames.samples}
    assert len(senders) == MAX_SENDERS + 1 and "WARD" in senders
    assert sum(sample.value for sample in frames.samples) == MAX_SENDERS + 7


@pytest.mark.parametrize(("precedence", "live"), [(Precedence.DATED_EARLIER, 1), (Precedence.HISTORICAL, 0)])
def test_a_failed_historical_exam_is_not_among_those_that_page(pipeline, precedence, live):
    pipeline.receive(photograph())
    change(pipeline, update(Exam).values(state=ExamState.FAILED, precedence=precedence))
    assert pipeline.metric("rop_exams", state="failed", priority="none") == 1
    assert pipeline.metric("rop_failed_live_exams") == live


def test_an_infant_is_overdue_by_the_date_in_its_own_unit(pipeline):
    # These two zones never have the same date, so at least one differs from the machine's.
    zones = {"time_zone": "Pacific/Pago_Pago", "units": {"east": {"time_zone": "Pacific/Kiritimati"}}}
    settings = Settings(data_dir=pipeline.settings.data_dir, **zones)
    registry = Metrics(settings, pipeline.ledger, pipeline.spool).registry
    pipeline.receive(photograph())
    for unit in ("", "east"):
        for days_late, state in ((-1, "later"), (0, "due"), (1, "overdue")):
            due = settings.today(unit) - timedelta(days=days_late)
            change(pipeline, update(Infant).values(unit=unit, due=due, due_without_readings=due))
            assert registry.get_sample_value("rop_infants", {"follow_up": state}) == 1, (unit, state)
            assert registry.get_sample_value("rop_longest_overdue_seconds") == max(days_late, 0) * 86_400


@one_database
def test_a_death_in_the_feed_does_not_start_the_overdue_alert_where_nobody_closes_records(pipeline):
    feed(pipeline, adt("A01", "A", *PRETERM), adt("A08", "A", died="Y"))
    assert [infant.closure for infant in pipeline.rows(Infant)] == [Closure.DIED]
    assert pipeline.metric("rop_follow_up_in_use") == 0
