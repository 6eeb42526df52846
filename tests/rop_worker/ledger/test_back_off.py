from datetime import timedelta

from rop_worker.ledger.work.back_off import back_off


def test_the_wait_doubles_up_to_the_longest_and_stays_there():
    limits = {"first": timedelta(seconds=5), "longest": timedelta(minutes=1)}

    waits = [back_off(failures, **limits).total_seconds() for failures in (1, 2, 3, 4, 5, 100_000)]

    assert waits == [5, 10, 20, 40, 60, 60]
