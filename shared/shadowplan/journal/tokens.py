"""Where tokens are kept. Only a hash of each is stored, and a revoked one keeps its name."""

from msgspec.structs import replace

from shadowplan.journal import keys
from shadowplan.journal.connection import redis_of
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import Stored

_SENT_FILES_KEPT_SECONDS = 7 * 86_400
_MOST_SENT_FILES = 100_000


class StoredToken(Stored, frozen=True, kw_only=True):
    name: str
    digest: str  # The SHA-256 of the token's text.
    stacks: tuple[str, ...]
    rights: tuple[str, ...]
    created: int  # Milliseconds since the epoch, like the other times.
    expires: int
    revoked: int = 0


class TokenStore:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._redis = redis_of(journal)

    def add(self, token: StoredToken) -> bool:
        """Store a new token. Return False if its name has ever been used."""
        sealed = self._journal.keyring.seal(token, token.name)
        self._redis.hsetnx(keys.TOKENS, token.name, sealed)
        self._journal.durability.confirm()
        # A command may be sent twice, so only the content tells whose token this is.
        return self.find(token.name) == token

    def revoke(self, token: StoredToken) -> bool:
        """Mark a token as revoked. Return whether that would outlast a crash or a failover."""
        revoked = replace(token, revoked=token.revoked or self._journal.now())
        self._redis.hset(keys.TOKENS, token.name, self._journal.keyring.seal(revoked, token.name))
        return self._journal.durability.confirm()

    def restore(self, token: StoredToken) -> None:
        """Store a backup's token, unless this journal has one of that name, which is newer."""
        self._redis.hsetnx(keys.TOKENS, token.name, self._journal.keyring.seal(token, token.name))

    def find(self, name: str) -> StoredToken | None:
        sealed = self._redis.hget(keys.TOKENS, name)
        return self._journal.keyring.open(sealed, name, StoredToken) if sealed else None

    def all(self) -> list[StoredToken]:
        """Return every token, by name."""
        found = sorted(self._redis.hgetall(keys.TOKENS).items())
        keyring = self._journal.keyring
        return [keyring.open(sealed, name.decode(), StoredToken) for name, sealed in found]

    def is_empty(self) -> bool:
        return not self._redis.hlen(keys.TOKENS)

    def note_use(self, name: str, milliseconds: int) -> None:
        self._redis.hset(keys.TOKEN_USES, name, milliseconds)

    def last_uses(self) -> dict[str, int]:
        uses = self._redis.hgetall(keys.TOKEN_USES)
        return {name.decode(): int(milliseconds) for name, milliseconds in uses.items()}

    def note_sent(self, name: str, digests: list[str], bundle: str) -> None:
        """Remember that a token has sent files with these digests, and which bundle has them."""
        key = keys.sent_files(name)
        if self._redis.hlen(key) > _MOST_SENT_FILES:
            self._redis.unlink(key)
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.hset(key, mapping=dict.fromkeys(self._fields(digests), bundle))
        pipeline.expire(key, _SENT_FILES_KEPT_SECONDS).execute()

    def bundles_holding(self, name: str, digests: list[str]) -> dict[str, str]:
        """For each of these digests that the token has sent, return a bundle that has the file."""
        if not digests:
            return {}
        bundles = self._redis.hmget(keys.sent_files(name), self._fields(digests))
        kept = {found for found in set(bundles) if found and self._redis.hexists(keys.BLOBS, found)}
        pairs = zip(digests, bundles, strict=True)
        return {digest: bundle.decode() for digest, bundle in pairs if bundle in kept}

    def _fields(self, digests: list[str]) -> list[str]:
        """Key the digests, so that whoever reads Redis cannot confirm a guess at a file."""
        return [self._journal.keyring.digest(digest.encode()) for digest in digests]
