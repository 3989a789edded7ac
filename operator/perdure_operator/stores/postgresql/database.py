"""Pools of sessions. Each wait has a limit, and each failure is a `StoreError` that does not repeat the URL."""

import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg

from perdure_operator.stores.contract import StoreError, StoreRefused

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

Session: TypeAlias = "PoolConnectionProxy[asyncpg.Record]"

PATIENCE_SECONDS = 10.0

_SETTINGS = """
    SET search_path = perdure;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '5s';  -- A frozen process must not keep its locks.
    SET tcp_keepalives_idle = 10;  -- Nor must one whose machine has gone.
    SET tcp_keepalives_interval = 2;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
_URL_FORM = (
    "The URL must be like postgresql://user:password@host:5432/database?sslmode=verify-full, "
    "with any @, :, /, ?, # or % in the password percent-encoded."
)
# A part of such a password would pass for a host or a database, and errors name those.
_PASSWORD_OUT_OF_PLACE = re.compile(r"\w+://([^/?#]*@[^/?#]*@|[^/?#@]*:[^/?#@]*(/[^?@]*|[?#][^@]*)@)")
_REFUSALS = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InsufficientPrivilegeError,
    asyncpg.ClientConfigurationError,
    asyncpg.DataCorruptedError,
    asyncpg.IndexCorruptedError,
    ssl.SSLCertVerificationError,
)
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class Pool:
    """Connects only when it must, and so also reconnects."""

    def __init__(self, url: str, *, size: int, statement_seconds: float, settings: str) -> None:
        async def set_up(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
            await connection.execute(_SETTINGS + settings)
            await connection.set_type_codec(
                "text", schema="pg_catalog", encoder=_escape, decoder=_unescape, format="binary"
            )

        self._pool = asyncpg.create_pool(
            url,
            min_size=0,
            max_size=size,
            connect=_connect,
            init=set_up,
            reset=_keep_settings,
            command_timeout=statement_seconds,
            max_queries=1 << 62,
            max_cached_statement_lifetime=0,
        )

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        try:
            await self._pool
            async with self._pool.acquire(timeout=PATIENCE_SECONDS) as session:
                yield session
        except _REFUSALS as error:
            raise StoreRefused(f"PostgreSQL cannot be used: {error}") from error
        except (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError) as error:  # These quote the row.
            raise StoreError(f"PostgreSQL refused a value: {type(error).__name__}.") from None
        except _FAILURES as error:
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):  # The address may lead to the primary by now.
                await self._pool.expire_connections()
            raise StoreError(f"PostgreSQL failed: {str(error) or 'it did not answer in time'}") from error

    async def fetch(self, query: str, *values: object) -> list[Any]:
        async with self.session() as session:
            return await session.fetch(query, *values)

    async def close(self) -> None:
        await self._pool
        self._pool.terminate()  # A polite close would wait for a server that may never answer.


class Database:
    """Scans have sessions of their own, so that they keep no commit waiting."""

    def __init__(self, url: str) -> None:
        if _PASSWORD_OUT_OF_PLACE.match(url):
            raise StoreRefused(_URL_FORM)
        # Each quick statement has one good plan, whatever the statistics say. A scan's depends on its values.
        by_index = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;"
        self.quick = Pool(url, size=8, statement_seconds=PATIENCE_SECONDS, settings=f"{by_index} SET enable_sort = off")
        self.scans = Pool(url, size=4, statement_seconds=3600, settings="SET plan_cache_mode = force_custom_plan")

    async def close(self) -> None:
        await self.quick.close()
        await self.scans.close()


async def _connect(*arguments: Any, **options: Any) -> Any:
    try:
        return await asyncpg.connect(*arguments, **options)
    except _REFUSALS:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise StoreRefused(
            f"A certificate, key or socket that the PostgreSQL URL names is unusable: {error}"
        ) from error
    except (ValueError, IndexError, OverflowError):  # Its message may quote a part of the password.
        raise StoreRefused(_URL_FORM) from None


async def _keep_settings(connection: object) -> None:
    """By default, a pool spends a round trip on resetting each session that it gets back."""


def _escape(text: str) -> bytes:
    """PostgreSQL's text cannot hold NUL. This spelling of it keeps both order and prefixes."""
    return text.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


def _unescape(data: bytes) -> str:
    return data.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1").decode()
