"""The formats that the gateway speaks."""

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.chat.request import Chat
from trimtab.adapters.dialects.messages.request import Messages
from trimtab.adapters.dialects.responses.request import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
DIALECTS: dict[str, Dialect] = {dialect.path: dialect for dialect in (CHAT, RESPONSES, MESSAGES)}
