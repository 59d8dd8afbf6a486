import asyncio

import pytest

from trimtab.proxy.identity import Caller
from trimtab.proxy.services import Services
from trimtab.proxy.settings import load_settings

# Nothing is sent to these.
COMPANY, OTHER, LOCAL = "https://company.example/v1", "https://other.example/v1", "http://local.example/v1"


@pytest.fixture
def tokens_with(tmp_path):
    """Each as in a new process, on one store."""
    made = []

    def make(*urls):
        routes = {f"r{number}": {"upstream": url} for number, url in enumerate(urls)}
        made.append(Services(load_settings(state_dir=tmp_path, routes=routes)))
        made[-1].configuration.follow_store()
        return made[-1].accepted_tokens

    yield make
    for services in made:
        services.database.close()


def ada(token):
    return Caller("", token, "account", "ada")


def proves(tokens, token, url):
    asyncio.run(tokens.add(ada(token), url))
    return ada(token) in tokens


@pytest.mark.parametrize("lax", [LOCAL, OTHER])
def test_only_the_upstream_that_first_accepted_an_account_proves_it(tokens_with, lax):
    earlier = tokens_with(COMPANY, lax)
    assert proves(tokens_with(COMPANY, lax), "real", COMPANY)
    for tokens in (earlier, tokens_with(COMPANY, lax)):
        assert not proves(tokens, "forged", lax)
        assert tokens.memory_of(ada("forged"), lax).spaces != ada("real").scope.spaces
        assert proves(tokens, "rotated", COMPANY)
        assert tokens.memory_of(ada("rotated"), lax) == ada("real").scope


def test_a_claim_at_a_local_server_does_not_lock_the_owner_out(tokens_with):
    tokens = tokens_with(COMPANY, LOCAL)
    assert proves(tokens, "forged", LOCAL) and proves(tokens, "real", COMPANY)
    assert not proves(tokens, "forged", LOCAL)


def test_an_account_moves_with_its_upstream_but_not_to_a_local_server(tokens_with):
    assert proves(tokens_with(COMPANY), "real", COMPANY)
    moved = tokens_with(OTHER, LOCAL)
    assert not proves(moved, "forged", LOCAL)
    assert proves(moved, "rotated", OTHER)
