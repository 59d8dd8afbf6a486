from trimtab.policies.memory.model import Entry
from trimtab.policies.memory.segmentation import batch, segments

TOPICS = {"a": [1, 0, 0], "b": [0, 1, 0], "c": [0, 0, 1]}


def cut(topics, attention=None, with_vectors=True):
    entries = [Entry("turn", topic, 0, role="user", id=number) for number, topic in enumerate(topics)]
    vectors = {entry.id: TOPICS[entry.text] for entry in entries if with_vectors}
    return ["".join(entry.text for entry in segment) for segment in segments(entries, vectors, attention)]


def test_similarity_finds_the_changes_of_topic():
    assert cut("aabbbbbbcc") == ["aa", "bbbbbb", "cc"]
    assert cut("aaaa") == ["aaaa"]


def test_attention_keeps_the_cuts_near_its_peaks_or_all_if_it_has_none():
    assert cut("aabbbbbbcc", lambda texts: [0.1] * 7 + [0.9, 0.1]) == ["aabbbbbb", "cc"]
    assert cut("aabbbbbbcc", lambda texts: [0.1] * 9) == ["aa", "bbbbbb", "cc"]


def test_without_vectors_an_exchange_with_its_tool_traffic_is_a_segment():
    roles = ["user", "assistant", "tool", "tool", "assistant", "user", "assistant"]
    entries = [Entry("turn", "x", 0, role=role) for role in roles]
    assert [len(segment) for segment in segments(entries, {}, None)] == [5, 2]


def test_a_batch_ends_with_a_whole_segment_unless_one_alone_overflows():
    entries = [Entry("turn", "x" * 10, 0, topic=topic) for topic in (1, 1, 2, 2, 2)]
    assert batch(entries, 40, len) == (entries[:2], True)
    assert batch(entries[2:], 20, len) == (entries[2:4], True)
    assert batch(entries, 99, len) == (entries, False)
