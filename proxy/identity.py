"""Who is calling. Everything that the gateway derives is kept apart by this."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, takewhile
from typing import Any

from trimtab.policies.conversation import BY_MODEL, Conversation, digest, lazy
from trimtab.policies.memory.spaces import Scope
from trimtab.proxy.credentials import CREDENTIAL_HEADERS, further_credentials
from trimtab.proxy.origin import header_text
from trimtab.proxy.settings import Settings

AUTO_PROJECT = "auto"

_LOGINS = ("sk-ant-oat", "eyJ", "gho_", "ghu_", "tid=")  # how they begin: Claude's, any signed token, and Copilot's
_THREADS = ("thread-id", "x-claude-code-session-id", "x-claude-code-agent-id", "session_id")
_WORKING_DIRECTORY = re.compile(
    r"(?:<cwd>|^[ -]*(?:Primary working|Working) directory: )((?:/|[A-Za-z]:\\)[^<\n]*)", re.MULTILINE
)


@dataclass(frozen=True)
class Caller:
    tenant: str
    token: str  # a digest of the credential as sent
    account: str  # the same, or of the account behind a token that rotates
    user: str = ""
    project: str = ""
    thread: str = ""

    @lazy
    def key(self) -> str:
        return digest(self.tenant, self.account, self.user, self.project).hex()

    @property
    def space(self) -> str | None:
        """The memory that this caller's conversations share. Without an explicit identity there is none."""
        return digest("identity", self.key).hex()[:32] if self.user and self.project != AUTO_PROJECT else None

    @property
    def thread_space(self) -> str | None:
        return digest("thread", self.key, self.thread).hex()[:32] if self.thread else None

    @property
    def scope(self) -> Scope:
        """The memory of the user, or else of the thread. A conversation that has neither gets spaces as it goes."""
        thread = "" if self.space else self.thread_space or ""
        own = tuple(filter(None, (self.space, thread)))
        return Scope(own, self.tenant, self.user, self.project, digest("memory", self.key).hex()[:32], thread)


def identify(
    headers: Mapping[str, str],
    settings: Settings,
    tenant: str = "",
    route: str | None = None,
    options: Mapping[str, Any] | None = None,
    conversation: Conversation | None = None,
    query: str = "",
) -> Caller:
    """`options` are the fields of the request's body, and `query` is that of its URL."""
    options = options or {}
    metadata = options.get("metadata")
    end_user = metadata.get("user_id") if isinstance(metadata, dict) else None
    # Claude Code fills the end-user field with JSON that names its session, which is nobody's identity.
    client = _json_object(end_user)
    named = options.get("safety_identifier") or options.get("user") or (None if client else end_user)
    # An access key is proof enough, and a tenant keeps its memory when the provider's key changes.
    token, account = (digest("tenant", tenant).hex(),) * 2 if tenant else _token_and_account(headers, query, client)
    default = settings.routes.get(route or "") or settings
    project = header_text(headers, "x-trimtab-project") or default.project or settings.project or ""
    if project == AUTO_PROJECT and conversation:
        project = _working_directory(conversation) or AUTO_PROJECT
    # A gateway's own identity names whoever runs it, and the users of that person's program stay apart under it.
    login = header_text(headers, "x-trimtab-login") or default.user or settings.user
    own = ":".join(filter(None, (login, named if isinstance(named, str) else "")))
    thread = [headers.get(name, "") for name in _THREADS]
    return Caller(
        tenant,
        token,
        account,
        header_text(headers, "x-trimtab-user") or own,
        project,
        digest(*thread).hex() if any(thread) else "",
    )


def is_subscription(headers: Mapping[str, str]) -> bool:
    """Whether the credential may be a person's login, and no API key. Any signed token is taken for one."""
    tokens = (headers.get(name, "").rpartition(" ")[2] for name in CREDENTIAL_HEADERS)
    declared = "chatgpt-account-id" in headers or "oauth" in headers.get("anthropic-beta", "")
    return declared or any(token.startswith(_LOGINS) for token in tokens)


def _token_and_account(headers: Mapping[str, str], query: str, client: dict[str, Any]) -> tuple[str, str]:
    token = digest(*(headers.get(name, "") for name in CREDENTIAL_HEADERS)).hex()
    account = _account(headers, client) or token
    for name, value in further_credentials(headers, query):
        token = digest(token, name, value).hex()
        account = digest(account, name, *_subject(value.rpartition(" ")[2]) or [value]).hex()
    return token, account


def _account(headers: Mapping[str, str], client: dict[str, Any]) -> str:
    bearer = headers.get("authorization", "").partition(" ")[2]
    if bearer.startswith("sk-ant-oat") and client.get("account_uuid") and client.get("device_id"):
        return digest("claude", str(client["account_uuid"]), str(client["device_id"])).hex()
    subject = _subject(bearer)
    return digest("jwt", *subject, headers.get("chatgpt-account-id", "")).hex() if subject else ""


def _subject(token: str) -> tuple[str, ...]:
    """The issuer of a signed token and whom it names, which stay when the token rotates."""
    with suppress(ValueError):
        _, payload, _ = token.split(".")
        claims = _json_object(base64.urlsafe_b64decode(payload + "==").decode())
        if claims.get("sub") and claims.get("iss"):
            return str(claims["iss"]), str(claims["sub"])
    return ()


def _json_object(text: Any) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(text, str) and text.startswith("{"):
            return dict(json.loads(text))
    return {}


def _working_directory(conversation: Conversation) -> str:
    """As the agent states it before the model has spoken.

    A repository's own files are in that text too. They can contradict the agent, and then nothing is shared.
    """
    opening = takewhile(
        lambda item: item.kind not in BY_MODEL, chain(conversation.trailing, conversation.system, conversation.items)
    )
    stated = {directory for item in opening for directory in _stated_directories(item.text)}
    return stated.pop() if len(stated) == 1 else ""


@lru_cache(maxsize=64)
def _stated_directories(text: str) -> tuple[str, ...]:
    return tuple(directory.strip() for directory in _WORKING_DIRECTORY.findall(text))
