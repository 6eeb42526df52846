from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from rop_worker.pipeline.mllp import Block, framed, read_blocks


def blocks(chunks, limit):
    remaining = filter(None, chunks)
    return list(read_blocks(lambda _size: next(remaining, b""), limit))


@given(st.lists(st.text("MSH|\r\né", max_size=12).map(str.encode), max_size=4), st.sets(st.integers(0, 60)))
def test_messages_come_out_as_they_went_in_however_the_stream_is_cut(messages, cuts):
    stream = b"\n".join(map(framed, messages))
    chunks = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert blocks(chunks, 8) == [Block(message[:8], len(message) <= 8) for message in messages]


def test_a_message_that_was_cut_off_is_never_given_as_one():
    assert blocks([b"GET /\x1c\r\x0bMSH|cut", framed(b"MSH|whole"), b"\x0bMSH|cut"], 99) == [Block(b"MSH|whole", True)]
