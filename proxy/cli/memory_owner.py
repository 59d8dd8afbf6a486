"""From the flags of `trimtab memory` to the memory that a command may touch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from urllib.parse import quote

import click

from trimtab.adapters.store.keys import PREFIX, Keys, hash_of
from trimtab.policies.memory.model import Space
from trimtab.policies.memory.spaces import EVERYONE, Scope
from trimtab.proxy.access import Keyring
from trimtab.proxy.cli.options import Command
from trimtab.proxy.credentials import names_credential
from trimtab.proxy.identity import identify
from trimtab.proxy.services import Services
from trimtab.proxy.settings import key_in

_SEE = "see `trimtab memory spaces`"


def owner_options(command: Command) -> Command:
    for flag, text in (
        ("--space", "One space, by the start of its name."),
        ("--tenant", "The holder of an access key."),
        ("--project", "One project of the --user."),
        ("--user", "A user, as requests name them."),
    ):
        command = click.option(flag, metavar="NAME", help=text)(command)
    return command


def key_options(command: Command) -> Command:
    for flag, text in (
        ("--key-header", "The header in which they send that key, if not the usual one. Repeat both for several keys."),
        ("--key-variable", "For a new --user: the variable that holds their API key or access key."),
    ):
        command = click.option(flag, metavar="NAME", multiple=True, help=text)(command)
    return command


@dataclass(frozen=True)
class Whose:
    services: Services
    user: str | None
    project: str | None
    tenant: str | None
    space: str | None
    key_variable: Sequence[str] = ()
    key_header: Sequence[str] = ()

    def __post_init__(self) -> None:
        # An unset shell variable must not stand for everyone. Beside a user, "" means no project, or no tenant.
        if "" in (self.user and self.user.strip(), self.space) or (self.tenant == "" and not self.user):
            raise click.UsageError(f"no space has an empty name, user or tenant: {_SEE}")
        if self.space and (self.user or self.tenant or self.key_variable):
            raise click.UsageError("--space names a space by itself: leave out --user, --tenant and --key-variable")
        if not self.user and (self.project is not None or self.key_variable):
            raise click.UsageError("--project and --key-variable need --user")
        if len(self.key_header) > len(self.key_variable) or not all(map(names_credential, self.key_header)):
            raise click.UsageError("--key-header needs --key-variable, and the name of a header that carries a key")
        if len(self.key_variable) > max(1, len(self.key_header)):
            raise click.UsageError("with several keys, each --key-variable needs its --key-header")

    @property
    def is_named(self) -> bool:
        return bool(self.user or self.tenant or self.space)

    def scope(self) -> Scope:
        """All that the flags fit. A name that fits nothing is a mistake."""
        if self.space:
            return Scope.of(self._named_space(self.space))
        scope = Scope(None, self.tenant, self.user and self.user.strip(), self.project)
        if self.is_named and not self._spaces(scope):
            owner = " of tenant ".join(f"'{name}'" for name in (scope.label, self.tenant) if name)
            raise click.ClickException(f"no space belongs to {owner}: {_SEE}. To name a space, use --space")
        return scope

    def home(self) -> Scope:
        """The one space to write to: that which the user's requests read."""
        if self.space:
            return self.scope()
        if not self.user:
            raise click.UsageError("say whose memory this is, with --user or --space")
        keys = [key_in(variable) for variable in self.key_variable]
        tenant = self._tenant(next((key for key in keys if key.startswith(PREFIX)), ""))
        headers = {"x-trimtab-user": quote(self.user), "x-trimtab-project": quote(self.project or "")}
        headers |= (_credential(key, header) for key, header in zip_longest(keys, self.key_header))
        caller = identify(headers, self.services.configuration.settings, tenant)
        if not caller.space:
            raise click.UsageError("memory needs a user, and a project that is not 'auto': give --user and --project")
        keyring = Keyring(self.services.database, self.services.configuration.settings)
        keyring.refresh()
        if not (tenant or keys):
            return self._only_space(Scope(None, self.tenant, caller.user, caller.project), keyring.required)
        if keyring.required and not tenant:
            raise click.ClickException("this gateway has access keys, so memory is kept per tenant: give --tenant")
        return caller.scope

    def _tenant(self, access_key: str) -> str:
        known = [one for one in Keys(self.services.database).all() if not one.monitor]
        if self.tenant and all(one.name != self.tenant for one in known):
            raise click.ClickException(f"there is no tenant '{self.tenant}': see `trimtab keys list`")
        if not access_key:
            return self.tenant or ""
        hashed = hash_of(access_key.encode())
        holder = next((one.name for one in known if one.hash == hashed and not one.revoked), None)
        if not holder or self.tenant not in (None, holder):
            whose = f"tenant '{self.tenant}'" if self.tenant else "any tenant"
            variable = next(one for one in self.key_variable if key_in(one) == access_key)
            raise click.ClickException(f"{variable} does not hold the current access key of {whose}")
        return holder

    def _only_space(self, owner: Scope, needs_tenant: bool) -> Scope:
        found = [one for one in self._spaces(owner) if one.tenant or not needs_tenant]
        if len(found) > 1:
            raise click.ClickException(
                f"'{owner.label}' fits {len(found)} spaces, under different keys: "
                f"add --tenant or --key-variable, or give --space with one of {_names(found)}"
            )
        if not found:
            raise click.ClickException(
                f"no space belongs to '{owner.label}': {_SEE}. Memory is kept per key and --project, so to add to a "
                "new one, give --tenant, or name the key's variable with --key-variable. To name a space, use --space"
            )
        return replace(owner, spaces=(found[0].name,))

    def _named_space(self, start: str) -> str:
        fitting = [one for one in self._spaces(EVERYONE) if one.name.startswith(start)]
        found = [one for one in fitting if one.name == start] or fitting
        if len(found) > 1:
            raise click.ClickException(f"'{start}' fits {len(found)} spaces; give more of one name: {_names(found)}")
        if not found:
            raise click.ClickException(f"no space's name starts with '{start}': {_SEE}. To name a user, use --user")
        return found[0].name

    def _spaces(self, scope: Scope) -> Sequence[Space]:
        """Also those that have been emptied."""
        return self.services.memory.store.spaces(scope)


def _credential(key: str, header: str | None) -> tuple[str, str]:
    if key.startswith("sk-ant-oat"):
        raise click.ClickException("a Claude login does not name its account: choose its space with --space")
    header = (header or ("x-api-key" if key.startswith("sk-ant-api") else "authorization")).lower()
    return header, f"Bearer {key}" if header == "authorization" else key


def _names(spaces: Sequence[Space]) -> str:
    return ", ".join(one.name for one in spaces[:5])
