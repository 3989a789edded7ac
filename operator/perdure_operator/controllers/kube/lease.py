"""A Kubernetes Lease, which says whose turn it is. It is for work that does no harm if two overlap for a moment.

A holder that cannot reach the API server carries on until it sees that another has taken over. Whatever it would
change goes through that same server, so stopping sooner would only lengthen an outage.
"""

import asyncio
import logging
import time
from datetime import UTC, datetime

from perdure_operator.controllers.kube.client import LEASE, Body, Key, Kube, KubeError

logger = logging.getLogger(__name__)

_RENEWALS_PER_DURATION = 5
_WAITING_SECONDS = 0.25
_RELEASE_SECONDS = 5.0


def micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class LeaseLost(Exception):
    pass


class Lease:
    def __init__(self, kube: Kube, key: Key, holder: str, duration_seconds: int) -> None:
        self._kube = kube
        self._key = key
        self._holder = holder
        self._duration_seconds = duration_seconds
        self._seen = ("", 0.0)  # Another's last renewal, and when we saw it by our own clock: theirs may differ.

    async def acquire(self) -> None:
        """Waits until the Lease is free or has run out. A restarted container finds it under its own name."""
        reported = None
        while True:
            try:
                if (other := await self._claim(may_take_over=True)) is None:
                    return
                obstacle = f"{other} holds it"
            except KubeError as error:
                obstacle = str(error)
            if obstacle != reported:
                logger.info("Waiting for Lease %s: %s", self._key, reported := obstacle)
            await asyncio.sleep(_WAITING_SECONDS)

    async def renew(self) -> None:
        """Keeps the Lease until this is cancelled, or raises `LeaseLost`."""
        while True:
            await asyncio.sleep(self._duration_seconds / _RENEWALS_PER_DURATION)
            try:
                if other := await self._claim(may_take_over=False):
                    raise LeaseLost(f"{other} has taken over Lease {self._key}.")
            except KubeError as error:
                logger.warning("Could not renew Lease %s: %s", self._key, error)

    async def release(self) -> None:
        """Frees the Lease if it is ours, so that the next holder need not wait for it to run out."""
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                lease = await self._kube.find(LEASE, self._key)
                if lease and lease["spec"].get("holderIdentity") == self._holder:
                    await self._kube.replace(LEASE, lease | {"spec": {}})
        except (KubeError, TimeoutError) as error:
            logger.warning("Could not free Lease %s: %r", self._key, error)

    async def _claim(self, *, may_take_over: bool) -> str | None:
        """Returns the other holder that stands in the way, if there is one."""
        lease = await self._kube.find(LEASE, self._key)
        spec: Body = lease["spec"] if lease else {}
        holder: str | None = spec.get("holderIdentity")
        if holder and holder != self._holder and not (may_take_over and self._has_run_out(spec)):
            return holder
        now = micro_time()
        spec = {
            "holderIdentity": self._holder,
            "leaseDurationSeconds": self._duration_seconds,
            "acquireTime": spec.get("acquireTime") if holder == self._holder else now,
            "renewTime": now,
        }
        await self._kube.put(LEASE, {"metadata": lease["metadata"] if lease else self._key._asdict(), "spec": spec})
        return None

    def _has_run_out(self, spec: Body) -> bool:
        if (renewal := f"{spec['holderIdentity']} {spec.get('renewTime')}") != self._seen[0]:
            self._seen = (renewal, time.monotonic())
        return bool(time.monotonic() - self._seen[1] > spec.get("leaseDurationSeconds", self._duration_seconds))
