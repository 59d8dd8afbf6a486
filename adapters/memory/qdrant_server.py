"""A Qdrant server, which all replicas share. Each embedding model has a collection of its own."""

from collections.abc import Sequence

from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import UnexpectedResponse

from trimtab.adapters.memory.vectors import VECTOR, VERSION_POINT, IndexChanges, keyword_conditions, point_id, split_id
from trimtab.policies.memory.model import Filters

PREFIX = "trimtab-"
TIMEOUT_SECONDS = 5


def connect(url: str, key: str | None) -> QdrantClient:
    return QdrantClient(url=url, port=None, api_key=key, timeout=TIMEOUT_SECONDS, check_compatibility=False)


class ServerIndex:
    """Any thread may call it, since all its state is on the server."""

    def __init__(self, client: QdrantClient, name: str, size: int) -> None:
        self._client, self._collection, self._size = client, PREFIX + name, size
        self._create()

    def versions(self, spaces: Sequence[int]) -> dict[int, int]:
        try:
            found = self._client.retrieve(self._collection, [point_id(space, VERSION_POINT) for space in spaces])
        except UnexpectedResponse as error:
            if error.status_code != 404:
                raise
            # The server has lost the collection, which fills again from the SQL store.
            self._create()
            return {}
        return {split_id(point.id)[0]: point.payload["version"] for point in found if point.payload}

    def apply(self, space: int, changes: IndexChanges) -> None:
        if changes.removed:
            self._client.delete(self._collection, _selector(space, changes.removed))
        points = [
            models.PointStruct(
                id=point_id(space, one.entry_id), vector={VECTOR: one.vector}, payload=one.payload(space)
            )
            for one in changes.added
        ]
        if points:
            self._client.upsert(self._collection, points)
        version = models.PointStruct(id=point_id(space, VERSION_POINT), vector={}, payload={"version": changes.version})
        self._client.upsert(self._collection, [version])

    def scrub(self) -> None:
        """The server's optimizer does this in its own time."""

    def search(self, spaces: Sequence[int], vector: Sequence[float], filters: Filters, limit: int) -> dict[int, float]:
        must: list[models.Condition] = [
            models.FieldCondition(key=field, match=models.MatchAny(any=values))
            for field, values in keyword_conditions(spaces, filters).items()
        ]
        if filters.since is not None or filters.until is not None:
            must.append(models.FieldCondition(key="time", range=models.Range(gte=filters.since, lt=filters.until)))
        found = self._client.query_points(
            self._collection,
            list(vector),
            VECTOR,
            query_filter=models.Filter(must=must),
            limit=limit,
            with_payload=False,
        )
        return {split_id(point.id)[1]: point.score for point in found.points}

    def close(self) -> None:
        self._client.close()

    def _create(self) -> None:
        if not self._client.collection_exists(self._collection):
            vectors = {VECTOR: models.VectorParams(size=self._size, distance=models.Distance.COSINE)}
            self._client.create_collection(self._collection, vectors_config=vectors)
        for field in ("space", "speaker", "category", "kind"):
            self._client.create_payload_index(self._collection, field, models.PayloadSchemaType.KEYWORD)
        self._client.create_payload_index(self._collection, "time", models.PayloadSchemaType.FLOAT)


def erase_everywhere(client: QdrantClient, space: int, entry_ids: Sequence[int]) -> None:
    """Also from the collections of embedding models that are no longer in use."""
    for collection in client.get_collections().collections:
        if collection.name.startswith(PREFIX):
            client.delete(collection.name, _selector(space, entry_ids))


def _selector(space: int, entry_ids: Sequence[int]) -> models.PointIdsList:
    return models.PointIdsList(points=[point_id(space, entry_id) for entry_id in entry_ids])
