import json

from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.reading import BodyReader, RequestContext
from trimtab.adapters.dialects.writing import write
from trimtab.policies.conversation import estimate_tokens
from trimtab.policies.decision import Outbound
from trimtab.policies.provider import Rules


def request(mark):
    lookalike = {"cache_control": {"type": "ephemeral"}}
    text = {"type": "text", "text": json.dumps(lookalike), "cache_control": mark}
    return {
        "tools": [{"name": "post", "input_schema": lookalike, "cache_control": mark}],
        "messages": [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "post", "input": lookalike}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [text]}]},
        ],
    }


def test_breakpoints_get_the_lifetime_and_data_that_looks_like_one_does_not():
    context = RequestContext(lambda model: Rules(marks="cache_control"))
    body = json.dumps(request({"type": "ephemeral"})).encode()
    document = BodyReader(DIALECTS["messages"], estimate_tokens).read(body, context)
    assert json.loads(write(document, Outbound(lifetime=3_600))) == request({"type": "ephemeral", "ttl": "1h"})
