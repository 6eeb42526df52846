import pytest
from pydantic import SecretStr

from harness.fake_grader import Shows
from tests.support.infants import visit
from tests.support.notifier import later, names
from tests.support.pipeline import one_database


@one_database
@pytest.mark.parametrize(
    "addresses",
    [
        "to=first@example.org,gone@example.org,third@example.org",
        "to=first@example.org&cc=gone@example.org&bcc=third@example.org",
        "to=first@example.org,gone.example.org,third@example.org",
        "to=first@example.org&cc=gone@,third@example.org,Ann%20%3Cfirst@example.org%3E",
    ],
)
def test_a_bad_address_is_retried_and_counted_alone(pipeline, notifier, mail, caplog, addresses):
    mail.unknown = {"gone"}
    told = notifier(notify=(SecretStr(f"mailto://127.0.0.1:{mail.port}?from=rop@example.org&{addresses}"),))
    visit(pipeline, "A", 0, Shows.STAGE_THREE, sides="R")
    assert names(told()) == ["first", "third"]
    later(pipeline, minutes=1)
    assert told() == [] and pipeline.metric("rop_failing_notifications") == 1
    assert "for notify 1, address 2 waits" in caplog.text
