import base64
import struct

import pytest

from tests.support.agent import Agent, output
from trimtab.adapters.dialects.media import media_tokens


def png(width, height):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"\x08\x02\0\0\0"
    return base64.b64encode(header + bytes(300)).decode()


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        ({"type": "image_url", "image_url": {"url": "https://example.org/a.png", "detail": "low"}}, 85),
        ({"type": "input_image", "file_id": "f", "detail": "low"}, 85),
        ({"type": "input_image", "image_url": f"data:image/png;base64,{png(32, 32)}"}, 85),
        ({"type": "image", "source": {"type": "base64", "data": png(750, 400)}}, 400),
        ({"type": "image", "source": {"type": "base64", "data": png(8_000, 8_000)}}, 1_600),
        ({"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}, 1_200),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,bm90IGFuIGltYWdl"}}, 1_200),
        ({"type": "image", "source": {"data": 7}}, 1_200),
    ],
)
def test_an_image_counts_by_its_detail_and_size(part, tokens):
    assert media_tokens(part) == tokens


def test_many_small_images_leave_room_for_a_file(offline, upstream):
    image = {"type": "image_url", "image_url": {"url": "https://example.org/a.png", "detail": "low"}}
    agent = Agent(offline(), upstream, "chat", model="gpt-4o").user([image] * 100)
    agent.work(1, lines=600)
    agent.send()
    assert "[trimtab" not in upstream.last.text and len(upstream.last.text) > len(output(0, 590))
