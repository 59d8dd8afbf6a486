import json
import tracemalloc
from random import Random

import pytest

from tests.support.agent import output
from trimtab.adapters.dialects.chat import Chat
from trimtab.adapters.dialects.reading import BodyReader
from trimtab.adapters.dialects.responses import Responses
from trimtab.adapters.dialects.writing import write
from trimtab.policies.conversation import estimate_tokens
from trimtab.policies.decision import Cause, Edit, Outbound

MESSAGES = [{"role": "user" if number % 2 else "assistant", "content": output(number % 5, 40)} for number in range(30)]


def seen(reader, body, outbound):
    try:
        document = reader.read(body)
    except ValueError:
        return None
    return [item.key for item in document.conversation.items], document.options, write(document, outbound)


@pytest.mark.parametrize("seed", range(10))
def test_a_reader_that_knows_earlier_bodies_reads_and_writes_as_a_new_one_does(seed):
    random, reader = Random(seed), BodyReader(Chat(), estimate_tokens)
    for _ in range(25):
        history = MESSAGES[: random.randrange(12, 30)]
        body = json.dumps({"model": "m", "messages": history, "user": random.choice("ab")}).encode()
        if random.random() < 0.3:
            cut = random.randrange(len(body) - 9_000, len(body))
            body = (
                body[:cut]
                + random.choice([b"", b"]", b'"', b"]}", b'], "messages": ['])
                + body[cut + random.randrange(3) :]
            )
        edits = {at: Edit(Cause.KEEP_LAST, random.choice([None, "short"])) for at in random.sample(range(9), 2)}
        outbound = Outbound(edits, breakpoints=frozenset({random.choice([9, 10])}))
        assert seen(reader, body, outbound) == seen(BodyReader(Chat(), estimate_tokens), body, outbound)


@pytest.mark.parametrize("ending", [b"]}", b'{"role": "user"}], "messages": [{"role": "user"}]}'])
def test_a_known_start_with_another_structure_behind_it_is_read_afresh(ending):
    reader = BodyReader(Chat(), estimate_tokens)
    reader.read(json.dumps({"messages": MESSAGES}).encode())
    body = json.dumps({"messages": MESSAGES[:-3]}).encode()[:-2] + b", " + ending
    assert seen(reader, body, Outbound(recall=True)) == seen(
        BodyReader(Chat(), estimate_tokens), body, Outbound(recall=True)
    )


def test_pictures_are_read_once_and_their_bytes_are_not_kept():
    def body(count):
        pictures = [
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{number}" + "A" * 2**20}}
            for number in range(count)
        ]
        history = [one for picture in pictures for one in (MESSAGES[0], {"role": "user", "content": [picture]})]
        return json.dumps({"model": "m", "messages": history}).encode()

    reader, outbound = BodyReader(Chat(), estimate_tokens), Outbound({0: Edit(Cause.KEEP_LAST, "short")})
    tracemalloc.start()
    try:
        first = reader.read(body(7)).conversation.items
        again = reader.read(body(8)).conversation.items
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert again[:14] == first and len({item.key for item in again[1::2]}) == 8
    assert kept < 2**20
    assert seen(reader, body(8), outbound) == seen(BodyReader(Chat(), estimate_tokens), body(8), outbound)
    assert seen(reader, body(8), outbound)[2].count(b"A" * 2**20) == 8


def test_large_declarations_of_tools_do_not_pile_up():
    reader = BodyReader(Responses(), estimate_tokens)
    tracemalloc.start()
    try:
        for number in range(100):
            tools = [{"type": "function", "name": f"tool_{number}", "description": "word " * 2**15}]
            history = [MESSAGES[1], {"type": "additional_tools", "role": "developer", "tools": tools}]
            reader.read(json.dumps({"model": "m", "input": history}).encode())
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 8 * 2**20
