"""The broker, embedded and on a real Redis with and without TLS."""

import subprocess
import sys

import pytest

from harness.servers.certificates import Authority
from harness.servers.redis import Redis
from rop_worker.config.settings import Settings
from rop_worker.pipeline.runtime.broker import EMBEDDED, BrokerAway, Publisher, Queue, broker_fault, redis_url
from rop_worker.text.errors import UserError

# In a process of its own, since a consumer lasts as long as its process.
ROUND_TRIP = """
import sys
from queue import SimpleQueue
from rop_worker.pipeline.runtime.broker import Publisher, Queue, consume

publisher, woken = Publisher(sys.argv[1]), SimpleQueue()
publisher.publish(Queue.ISSUE, "for issue")
publisher.publish(Queue.GRADE, "for grade")
consume(sys.argv[1], Queue.ISSUE, woken.put)
print(woken.get(timeout=30), publisher.is_empty(Queue.ISSUE), publisher.is_empty(Queue.GRADE))
"""


def assert_carries_messages(url):
    result = subprocess.run([sys.executable, "-c", ROUND_TRIP, url], capture_output=True, text=True, timeout=60)
    assert result.stdout == "for issue True False\n", result.stderr


def test_the_embedded_broker_wakes_the_worker_of_a_queue():
    assert_carries_messages(EMBEDDED)


def test_tls_ca_is_trusted_for_redis_and_no_other_authority_is(tmp_path):
    ours, other = Authority(tmp_path / "our certificates"), Authority(tmp_path / "other")
    with Redis(ours.issue("redis"), password="hunter;2") as redis:
        trusting = Settings(broker_url=redis.url, tls_ca=ours.certificate)
        by_option = Settings(broker_url=f"{redis.url}?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={ours.certificate}")
        assert (broker_fault(trusting), redis_url(by_option)) == (None, redis_url(trusting))
        assert_carries_messages(redis_url(trusting))
        for authority in (None, other.certificate, tmp_path / "missing.crt"):
            assert_refused(Settings(broker_url=redis.url, tls_ca=authority))


def test_a_certificate_for_another_host_is_refused(tmp_path):
    authority = Authority(tmp_path)
    with Redis(authority.issue("redis", names="DNS:other.example.org")) as redis:
        assert "mismatch" in assert_refused(Settings(broker_url=redis.url, tls_ca=authority.certificate))


def assert_refused(settings):
    with pytest.raises(BrokerAway):
        Publisher(redis_url(settings)).publish(Queue.GRADE, "an id")
    fault = broker_fault(settings)
    assert "does not answer" in fault and "hunter" not in fault
    return fault


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@127.0.0.1/0?socket_timeout=3",
        "redis://:hunter2@127.0.0.1/0?db=2",
        "redis://:hunter2@127.0.0.1/0?password=hunter2",
        "redis://:hunter2@127.0.0.1/0?ssl_ca_certs=/ca.crt",
        "redis://:hunter2@127.0.0.1/0?ssl_cert_reqs=required",
        "rediss://:hunter2@127.0.0.1/0?ssl_cert_reqs=none",
        "rediss://:hunter2@127.0.0.1/0?ssl_check_hostname=false",
    ],
)
def test_an_option_that_cannot_work_is_refused_by_name(url):
    option = url.partition("?")[2].partition("=")[0]
    with pytest.raises(UserError, match=f"remove the option {option};") as caught:
        redis_url(Settings(broker_url=url))
    assert broker_fault(Settings(broker_url=url)) == str(caught.value)
    assert "hunter2" not in str(caught.value)
