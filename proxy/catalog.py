"""The modes and provider rules that ship in config/, with the user's settings over them."""

import re
import tomllib
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, get_args

from trimtab.policies.mode import Mode
from trimtab.policies.provider import Rules
from trimtab.proxy.settings import ModeName, Settings, merged

MODE_NAMES: tuple[str, ...] = get_args(ModeName)
_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8})$")


@cache
def _shipped(name: str) -> dict[str, Any]:
    return tomllib.loads((files("trimtab.config") / name).read_text(encoding="utf-8"))


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self._models = settings.models
        overrides = settings.model_dump(include=set(Mode.model_fields), exclude_unset=True)
        self.modes = {name: Mode(**merged(_shipped("modes.toml")[name], overrides)) for name in MODE_NAMES}
        self.rules = lru_cache(maxsize=256)(self._rules)

    def _rules(self, model: str, mark_field: str = "") -> Rules:
        """`mark_field` is the one with which the request's format sets a cache breakpoint."""
        providers = _shipped("providers.toml")
        name = _DATE.sub("", model.rpartition("/")[2].lower())
        matching = (
            family for family in providers["families"] if any(fnmatchcase(name, one) for one in family["models"])
        )
        fields = {key: value for key, value in next(matching, {}).items() if key != "models"}
        fields |= providers["models"].get(name, {})
        if mark_field == "cache_control":
            # Messages has no cache key, and few of its models take a late system message.
            fields = {"late_system": False} | fields | {"cache_key": False}
        own = self._models.get(model) or self._models.get(name)
        fields |= own.model_dump(exclude_unset=True) if own else {}
        return Rules(**fields if fields.get("marks") == mark_field else fields | {"marks": None})
