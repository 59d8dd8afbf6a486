import base64
import json

import pytest
from starlette.datastructures import Headers

from trimtab.policies.conversation import digest
from trimtab.proxy.identity import identify
from trimtab.proxy.settings import load_settings

CREDENTIALS = """
    Ocp-Apim-Subscription-Key apikey X-ApiKey X-Auth-Token x_access_token X-Functions-Key Helicone-Auth Private-Token
    cf-aig-authorization Proxy-Authorization CF-Access-Client-Secret X-Portkey-Virtual-Key X-Key-Primary X-Password
    X-Auth-Request-Access-Token X-Traceloop-Api-Key X-Client-Credential Cf-Access-Jwt-Assertion X-Session-Token
"""
OTHERS = """
    Idempotency-Key X-Idempotency-Token traceparent X-B3-TraceId X-Trace-Token X-Request-Id X-Request-Key X-CSRF-Token
    X-Auth-Nonce X-Auth-Timestamp X-Auth-Signature X-Auth-Request-Id Sec-WebSocket-Key cf-aig-cache-key X-Routing-Key
    X-Max-Tokens X-Token-Count X-Portkey-Metadata X-Author Keep-Alive Cookie X-Stainless-Retry-Count X-Codex-Turn-State
"""


def caller(*headers, bearer="sk-test", **more):
    raw = [(name.lower().encode(), value.encode()) for name, value in (("authorization", f"Bearer {bearer}"), *headers)]
    return identify(Headers(raw=raw), load_settings(), **more)


def signed(subject, signature):
    claims = base64.urlsafe_b64encode(json.dumps({"iss": "issuer", "sub": subject}).encode()).decode().rstrip("=")
    return f"head.{claims}.{signature}"


@pytest.mark.parametrize("bearer", ["sk-test", signed("ada", "first")])
def test_any_header_that_is_named_like_a_credential_tells_callers_apart(bearer):
    def keys(name):
        return {caller((name, value), bearer=bearer).key for value in ("a", "b", "")}

    assert [name for name in CREDENTIALS.split() if len(keys(name)) != 3] == []


def test_other_headers_leave_a_caller_the_key_that_its_stored_data_has():
    key = digest("", digest("Bearer sk-test", "", "", "").hex(), "", "").hex()
    assert [name for name in OTHERS.split() if caller((name, "a"), query="api-version=1&beta=true").key != key] == []


def test_the_order_of_credentials_does_not_count_and_each_value_does():
    first, second = ("x-token", "a"), ("x-token", "b")
    assert caller(first, second).key == caller(second, first).key != caller(first).key


def test_a_key_in_the_url_counts_too(gateway):
    def ask(method, path, key, **more):
        url = f"/trimtab/memory/{path}?subscription-key={key}"
        return gateway.http.request(method, url, headers={"x-trimtab-user": "ada"}, **more).json()

    ask("POST", "add", "a", json={"messages": [{"role": "user", "content": "I keep bees."}]})
    assert [len(ask("GET", "list", key)["entries"]) for key in "ab"] == [1, 0]


def test_a_signed_token_in_any_header_names_its_account():
    first, second, other = (caller(("x-id-token", signed(*one))) for one in (("ada", "1"), ("ada", "2"), ("bo", "1")))
    assert first.key == second.key != other.key
    assert second.account != second.token


def test_a_tenant_is_known_by_its_access_key_alone():
    assert caller(("x-token", "a"), tenant="acme").key == caller(bearer="another", tenant="acme").key
