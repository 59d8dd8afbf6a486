import json

from hypothesis import given
from hypothesis import strategies as st

from trimtab.adapters.dialects.stream import Decoder


def decode(stream, cuts):
    decoder, bounds = Decoder(), [0, *sorted(cut % (len(stream) + 1) for cut in cuts), len(stream)]
    events = [event for at, start in enumerate(bounds[:-1]) for event in decoder.feed(stream[start : bounds[at + 1]])]
    return events + decoder.flush()


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["", " "]), st.lists(st.integers(0)))
def test_any_split_gives_the_same_events_and_bytes(texts, newline, space, cuts):
    values = [{"text": f"{text}\u2028"} for text in texts]
    lines = (f": comment{newline}data:{space}{json.dumps(value, ensure_ascii=False)}{newline * 2}" for value in values)
    stream = "".join(lines).encode()

    events = decode(stream, cuts)

    assert [event.json() for event in events] == values
    assert b"".join(event.raw for event in events) == stream


@given(
    st.lists(st.sampled_from([b"\r", b"\n", b"data:", b"{", b"}", b"\xff", b" ", b"[DONE]"])), st.lists(st.integers(0))
)
def test_arbitrary_bytes_are_never_reordered_or_invented(parts, cuts):
    stream = b"".join(parts)
    events = decode(stream, cuts)
    assert stream.startswith(b"".join(event.raw for event in events))
    assert all(isinstance(event.json(), dict) for event in events)


def test_data_lines_are_joined_and_an_event_cut_short_is_dropped():
    assert [event.json() for event in decode(b'data: {"a":\ndata: 1}\n\ndata: {"b"', [])] == [{"a": 1}]
