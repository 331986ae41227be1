"""The API keys of projects. Only a digest of each is stored."""

import hashlib
import secrets

import sqlalchemy as sa

from tuckerbox_store.listing import Listing
from tuckerbox_store.records import Key, NewKey, Scope, new_id
from tuckerbox_store.schema import keys

PREFIX = "tbx_"


def digest_of(key: bytes) -> bytes:
    """A key is long and random, so a quick hash serves. The time of a lookup by it tells nothing."""
    return hashlib.sha256(key).digest()


class Keys(Listing[Key]):
    table, noun, record = keys, "key", Key

    def _own(self) -> sa.ColumnElement[bool]:
        """Only the operator reaches them, and sees every project's."""
        return sa.true()

    def create(self, project: str, scope: Scope) -> NewKey:
        key = PREFIX + secrets.token_urlsafe(32)
        with self.database.write() as connection:
            row = {"id": new_id("key"), "project": project, "scope": scope, "digest": digest_of(key.encode())}
            return NewKey(**dict(self.insert(connection, None, **row)), key=key)

    def by_digest(self, digest: bytes) -> Key | None:
        with self.database.read() as connection:
            row = connection.execute(keys.select().filter_by(digest=digest)).first()
        return self.parse(row) if row else None

    def revoke(self, key_id: str) -> None:
        with self.database.freeing() as connection:
            self.require(connection, key_id)
            self.remove(connection, key_id)
