"""The wire formats. A dialect reads requests into items, applies edits to the client's JSON, and joins replies."""

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.chat import Chat
from trimtab.adapters.dialects.messages import Messages
from trimtab.adapters.dialects.responses import Responses

# By name. The first also stands for requests that no dialect claims.
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (Chat(), Responses(), Messages())}
