"""Making, listing and revoking tokens, and telling who holds one.

A token reads `sptoken1_NAME_SECRET`. The name finds its record, which has a hash of the whole text.
The record is read for every request, so revoking takes effect at once in every process.
"""

import hashlib
import hmac
import re
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, cast, get_args

import msgspec

from shadowplan.errors import (
    AuthenticationError,
    InfrastructureError,
    InputError,
    NotFoundError,
    suggestion,
)
from shadowplan.journal.tokens import StoredToken, TokenStore
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Operation, Right
from shadowplan.service.starting import seconds

RIGHTS: tuple[Right, ...] = get_args(Right)

_PREFIX = "sptoken1_"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}"
_TOKEN = re.compile(rf"{_PREFIX}(?P<name>{_NAME})_[0-9a-f]{{64}}")
_LONGEST_LIFE_SECONDS = 3650 * 86_400
_NOTE_USE_EVERY_SECONDS = 60

# When this process last noted each token's use, by the token's digest.
_use_noted_at: dict[str, float] = {}


def authenticate(backend: Backend, text: str) -> Caller:
    """Return the holder of a token. Raise AuthenticationError unless the token is good."""
    written = _TOKEN.fullmatch(text)
    with backend.reaching():
        store = TokenStore(backend.journal)
        token = store.find(written["name"]) if written else None
    if token is None or not hmac.compare_digest(token.digest, _digest(text)):
        raise AuthenticationError(
            "This needs a token, and the server does not know the one that was given, if any. "
            "Check SHADOWPLAN_TOKEN or the Authorization header."
        )
    if (status := _status(token)) != "active":
        raise AuthenticationError(f"The token {token.name} is {status}. Ask for a new one.")
    _note_use(backend, store, token)
    rights = {"read", *token.rights}
    if "apply" in rights:
        rights.add("plan")
    return Caller(
        name=token.name, stacks=token.stacks, rights=cast(frozenset[Right], frozenset(rights))
    )


def any_token_exists(backend: Backend) -> bool:
    """Whether a token was ever made. Revoking the last one does not open the console again."""
    with backend.reaching():
        # A shadow's Redis user cannot read tokens, so staging has none.
        return not (backend.journal.is_shadow_user or TokenStore(backend.journal).is_empty())


class CreateToken(Operation[str]):
    """Make a token, and return its text. That is the only time that the text is shown."""

    name: str
    stacks: tuple[str, ...]
    rights: tuple[str, ...]
    expires: str = "90d"

    def perform(self, backend: Backend, caller: Caller) -> str:
        self._check()
        text = f"{_PREFIX}{self.name}_{secrets.token_hex(32)}"
        now = _now()
        token = StoredToken(
            name=self.name,
            digest=_digest(text),
            stacks=self.stacks,
            rights=tuple(right for right in RIGHTS if right in ("read", *self.rights)),
            created=now,
            expires=now + int(seconds(self.expires) * 1000),
        )
        if not TokenStore(backend.journal).add(token):
            raise InputError(
                f"There is or was a token named {self.name}. A name is never used twice, so that "
                "old runs still say who asked. Choose another."
            )
        return text

    def _check(self) -> None:
        if not re.fullmatch(_NAME, self.name):
            raise InputError(
                f"{self.name!r} cannot name a token. Use up to 64 letters, digits and _.@-, and "
                "start with a letter or a digit."
            )
        if not self.stacks or not all(self.stacks):
            raise InputError("--stacks is empty. Give a pattern, such as 'tenant-*'.")
        if any("," in pattern for pattern in self.stacks):
            raise InputError("--stacks takes one pattern, and no list. Repeat it for each pattern.")
        for right in self.rights:
            if right not in RIGHTS:
                advice = suggestion(right, RIGHTS) or f" They are {', '.join(RIGHTS)}."
                raise InputError(f"{right!r} is not a right.{advice}")
        if not 0 < seconds(self.expires) <= _LONGEST_LIFE_SECONDS:
            raise InputError("A token must expire, within ten years. Give a time such as 90d.")


class TokenInfo(msgspec.Struct, kw_only=True):
    """All that can be known of a token. Its times are in ISO 8601."""

    name: str
    stacks: tuple[str, ...]
    rights: tuple[str, ...]
    status: Literal["active", "expired", "revoked"]
    created: str
    expires: str
    last_used: str | None  # It may be up to a minute behind.


class TokenList(msgspec.Struct):
    tokens: list[TokenInfo]


class ListTokens(Operation[TokenList]):
    """List all tokens by name, those that have ended too."""

    def perform(self, backend: Backend, caller: Caller) -> TokenList:
        store = TokenStore(backend.journal)
        uses = store.last_uses()
        listed = []
        for token in store.all():
            info = TokenInfo(
                name=token.name,
                stacks=token.stacks,
                rights=token.rights,
                status=_status(token),
                created=_time_text(token.created),
                expires=_time_text(token.expires),
                last_used=_time_text(uses[token.name]) if token.name in uses else None,
            )
            listed.append(info)
        return TokenList(listed)


class RevokeToken(Operation[None]):
    """End a token at once. Runs that it has started go on."""

    name: str

    def perform(self, backend: Backend, caller: Caller) -> None:
        store = TokenStore(backend.journal)
        token = store.find(self.name)
        if token is None:
            advice = suggestion(self.name, [known.name for known in store.all()])
            advice = advice or " `shadowplan tokens` lists them."
            raise NotFoundError(f"There is no token {self.name}.{advice}")
        if not store.revoke(token):
            raise InfrastructureError(
                f"{self.name} is revoked, but a failover could undo that. Check Redis's replicas "
                "and its disk, and revoke it again."
            )


def _status(token: StoredToken) -> Literal["active", "expired", "revoked"]:
    if token.revoked:
        return "revoked"
    return "active" if _now() < token.expires else "expired"


def _note_use(backend: Backend, store: TokenStore, token: StoredToken) -> None:
    noted_at = _use_noted_at.get(token.digest)
    if noted_at is None or time.monotonic() - noted_at > _NOTE_USE_EVERY_SECONDS:
        _use_noted_at[token.digest] = time.monotonic()
        with suppress(InfrastructureError), backend.reaching():  # A full Redis can still be read.
            store.note_use(token.name, _now())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _now() -> int:
    return int(time.time() * 1000)


def _time_text(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="seconds")
