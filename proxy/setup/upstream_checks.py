"""The checks of `doctor` that send a request through a gateway to an upstream. Only a ping calls a model."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx2

from trimtab.adapters.agents.base import Api, Provider, bearer
from trimtab.adapters.files import ConfigError
from trimtab.adapters.nested import lookup, text_at
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup.answers import content, reason
from trimtab.proxy.setup.checks import RESTART, Check, unreported_cache
from trimtab.proxy.setup.installs import needs_access_key
from trimtab.proxy.setup.local_gateways import LocalGateway
from trimtab.proxy.setup.receipts import local_receipts

REACH_SECONDS = 15
PING_SECONDS = 120
_SMALL_MODEL = re.compile(r"haiku|-nano$|gpt-[\d.]+o?-mini$")
_QUESTION = [{"role": "user", "content": "Say OK."}]
_PINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "chat": ("/chat/completions", {"messages": _QUESTION, "max_completion_tokens": 16}),
    "responses": ("/responses", {"input": _QUESTION, "max_output_tokens": 16, "store": False}),
    "messages": ("/v1/messages", {"messages": _QUESTION, "max_tokens": 16}),
}
_CACHED_TOKENS = (
    ("usage", "prompt_tokens_details", "cached_tokens"),
    ("usage", "input_tokens_details", "cached_tokens"),
    ("usage", "cache_read_input_tokens"),
    ("usage", "prompt_cache_hit_tokens"),
)


def upstream_checks(settings: Settings, gateway: LocalGateway, ping: bool, model: str | None) -> Iterator[Check]:
    """They go through the gateway, whose proxy and CA settings are the ones that count."""
    if needs_access_key(settings):
        fix = f"trimtab doctor --gateway {gateway.url} --key-variable NAME"
        yield Check("note", "upstream", "not checked, because the gateway asks for an access key", fix)
        return
    for name, provider in _ways_in(settings, gateway).items():
        with httpx2.Client(base_url=provider.base_url, headers=format_headers(provider), trust_env=False) as client:
            try:
                reached = _reach(client, name, provider)
                yield reached
                if ping and reached.verdict == "ok":
                    yield from ping_checks(client, name, provider, model)
            except httpx2.HTTPError as error:
                yield _unreachable(name, f"no answer through the gateway: {type(error).__name__}")


def _ways_in(settings: Settings, gateway: LocalGateway) -> dict[str, Provider]:
    """Each way has only the key that is sent that way in normal use."""
    ways = {}
    installed = local_receipts(settings)
    for receipt in installed:
        # An install that does not hold has been reported already.
        with suppress(ConfigError):
            agent = receipt.agent()
            provider = agent.provider(agent.document().load())
            if provider.base_url.startswith(f"{gateway.url}/via/") and receipt.route in settings.routes:
                ways[receipt.route] = provider
    if settings.messages_upstream or (os.environ.get("ANTHROPIC_API_KEY") and not installed and not settings.upstream):
        ways["messages"] = sdk_provider(gateway.url, "messages")
    if settings.upstream or (not installed and (os.environ.get("OPENAI_API_KEY") or not ways)):
        ways["upstream"] = sdk_provider(gateway.url, "chat")
    return ways


def sdk_provider(url: str, api: Api) -> Provider:
    """The gateway at `url`, with the key that the maker's SDK would find in this shell."""
    if api != "messages":
        return Provider(f"{url}/v1", api, credentials=bearer(os.environ.get("OPENAI_API_KEY")))
    key = os.environ.get("ANTHROPIC_API_KEY")
    return Provider(url, api, credentials={"x-api-key": key} if key else bearer(os.environ.get("ANTHROPIC_AUTH_TOKEN")))


def _reach(client: httpx2.Client, name: str, provider: Provider) -> Check:
    """No key is sent, so a refusal proves the way as well as a list of models does."""
    answer = client.get(models_path(provider), timeout=REACH_SECONDS)
    if answer.is_server_error and (said := reason(answer)).startswith("trimtab: "):
        return _unreachable(name, said.removeprefix("trimtab: "))
    return Check("ok", name, "the upstream is reachable")


def garbled_key(name: str, provider: Provider) -> Check | None:
    if all(value.isascii() and value.isprintable() for value in provider.credentials.values()):
        return None
    return Check("FAIL", name, "the key holds a line end or another character that no key has", "set the key again")


def ping_checks(client: httpx2.Client, name: str, provider: Provider, model: str | None) -> Iterator[Check]:
    if garbled := garbled_key(name, provider):
        yield garbled
        return
    client.headers.update(provider.credentials)
    model = model or provider.model or _small_model(client, provider)
    if not model:
        finding = "no ping, because no model is configured and the upstream listed none"
        yield Check("FAIL", name, finding, "set the API key in this shell, or name a model with --model")
        return
    path, body = _PINGS[provider.api]
    answer = client.post(path, json={"model": model, **body}, timeout=PING_SECONDS)
    if answer.status_code in (401, 403):
        fix = "check the key" if provider.credentials else "set the API key in this shell; a login cannot be pinged"
        yield Check("FAIL", name, f"the ping was refused with HTTP {answer.status_code}", fix)
    elif not answer.is_success:
        finding = f"the ping to {model} got HTTP {answer.status_code}: {reason(answer)}"
        yield Check("FAIL", name, finding, "check the upstream's address, or choose another model with --model")
    elif not isinstance(content(answer), dict):
        yield Check("FAIL", name, "the answer to the ping is not from a model API", "check the upstream's address")
    elif any(lookup(content(answer), path) is not None for path in _CACHED_TOKENS):
        yield Check("ok", name, f"{model} answered the ping, and reports cached tokens")
    else:
        yield Check("ok", name, f"{model} answered the ping")
        yield unreported_cache(name)


def _small_model(client: httpx2.Client, provider: Provider) -> str | None:
    listed = lookup(content(client.get(models_path(provider), timeout=REACH_SECONDS)), ["data"])
    names = [name for entry in listed if (name := text_at(entry, "id"))] if isinstance(listed, list) else []
    return next(iter([*filter(_SMALL_MODEL.search, names), *names]), None)


def _unreachable(name: str, finding: str) -> Check:
    fix = f"check the upstream's address and the network; after setting HTTPS_PROXY or SSL_CERT_FILE, run `{RESTART}`"
    return Check("FAIL", name, finding, f"{fix} (for a service, `trimtab start --service`)")


def format_headers(provider: Provider) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} if provider.api == "messages" else {}


def models_path(provider: Provider) -> str:
    return "/v1/models" if provider.api == "messages" else "/models"
