"""One contract for the embedded engine, qdrant-client's local mode and, if TEST_QDRANT_URL names one, a server."""

import os
import secrets

import pytest
from qdrant_client import QdrantClient
from qdrant_client.http.exceptions import UnexpectedResponse

from trimtab.adapters.memory import qdrant_server
from trimtab.adapters.memory.qdrant_embedded import EmbeddedIndex
from trimtab.adapters.memory.vectors import IndexChanges, Point
from trimtab.policies.memory.model import ANY, Filters

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect")

ANA, BO = 2**63 - 1, 7
EAST = [1.0, 0.0]
POINTS = [
    Point(1, EAST, 100.0, "ana", "message", "turn"),
    Point(2, [0.6, 0.8], 200.0, "bo", "preference", "fact"),
    Point(3, [0.0, 1.0], 300.0, "ana", "event", "summary"),
]


@pytest.fixture(params=["embedded", "local mode", "server"])
def index(request, tmp_path):
    name = f"test-{secrets.token_hex(4)}"
    if request.param == "embedded":
        index = EmbeddedIndex(tmp_path, name, 2)
    elif request.param == "local mode":
        index = qdrant_server.ServerIndex(QdrantClient(":memory:"), name, 2)
    elif url := os.environ.get("TEST_QDRANT_URL"):
        index = qdrant_server.ServerIndex(qdrant_server.connect(url, None), name, 2)
        request.addfinalizer(lambda: qdrant_server.connect(url, None).delete_collection(qdrant_server.PREFIX + name))
    else:
        pytest.skip("TEST_QDRANT_URL names no server")
    index.apply(ANA, IndexChanges(4, POINTS, []))
    index.apply(BO, IndexChanges(1, [Point(9, EAST, 100.0, "bo", "message", "turn")], []))
    yield index
    index.close()


def test_the_nearest_come_first_and_only_from_the_given_spaces(index):
    assert list(index.search([ANA], EAST, ANY, 2).items()) == [
        (1, pytest.approx(1)),
        (2, pytest.approx(0.6, abs=0.001)),
    ]
    assert set(index.search([ANA, BO], EAST, ANY, 10)) == {1, 2, 3, 9}
    assert index.search([5], EAST, ANY, 10) == index.search([], EAST, ANY, 10) == {}


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        (Filters(speaker="Ana"), [1, 3]),
        (Filters(category="preference"), [2]),
        (Filters(kinds=("fact", "summary")), [2, 3]),
        (Filters(since=200, until=300), [2]),
    ],
)
def test_filters(index, filters, wanted):
    assert list(index.search([ANA], EAST, filters, 10)) == wanted


def test_changes_replace_remove_and_advance_the_version(index):
    assert index.versions([ANA, BO, 5]) == {ANA: 4, BO: 1}
    index.apply(ANA, IndexChanges(5, [Point(3, EAST, 300.0, "ana", "event", "summary")], [1, 9, 42]))
    index.apply(ANA, IndexChanges(6, [], []))
    assert list(index.search([ANA], EAST, ANY, 10)) == [3, 2]
    assert list(index.search([BO], EAST, ANY, 10)) == [9]
    assert index.versions([ANA]) == {ANA: 6}


def test_an_embedded_index_keeps_its_points_and_can_be_opened_twice(tmp_path):
    first, second = EmbeddedIndex(tmp_path, "model", 2), EmbeddedIndex(tmp_path, "model", 2)
    first.apply(ANA, IndexChanges(1, POINTS, []))
    assert second.versions([ANA]) == {}
    first.close()
    second.close()
    reopened = EmbeddedIndex(tmp_path, "model", 2)
    assert (reopened.versions([ANA]), list(reopened.search([ANA], EAST, ANY, 1))) == ({ANA: 1}, [1])
    reopened.close()


def test_an_embedded_index_refuses_to_work_on_a_full_disk(tmp_path, monkeypatch):
    index = EmbeddedIndex(tmp_path, "model", 2)
    monkeypatch.setattr("trimtab.adapters.memory.qdrant_embedded.LEAST_FREE_BYTES", 2**70)
    with pytest.raises(OSError, match="disk space"):
        index.apply(ANA, IndexChanges(1, POINTS, []))
    index.close()


def test_erasing_reaches_the_collections_of_earlier_models():
    client = QdrantClient(":memory:")
    indexes = [qdrant_server.ServerIndex(client, name, 2) for name in ("old", "new")]
    for index in indexes:
        index.apply(ANA, IndexChanges(1, POINTS, []))
    qdrant_server.erase_everywhere(client, ANA, [1, 2])
    assert [list(index.search([ANA], EAST, ANY, 10)) for index in indexes] == [[3], [3]]


def test_a_collection_that_the_server_has_lost_is_made_again(monkeypatch):
    def not_found(*arguments):
        raise UnexpectedResponse(404, "Not Found", b"", {})

    client = QdrantClient(":memory:")
    index = qdrant_server.ServerIndex(client, "model", 2)
    client.delete_collection(f"{qdrant_server.PREFIX}model")
    monkeypatch.setattr(client, "retrieve", not_found)
    assert index.versions([ANA]) == {}
    index.apply(ANA, IndexChanges(1, POINTS, []))
    assert list(index.search([ANA], EAST, ANY, 1)) == [1]
