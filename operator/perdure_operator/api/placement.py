"""What a service that is one of several replicas needs from whoever decides which of them has a namespace."""

from typing import Protocol


class Placement(Protocol):
    """It acts through the service's `open`, `close`, `routes` and `tenants`."""

    async def settle(self, namespace: str) -> None:
        """Looks afresh, and returns once the service has either opened the namespace or been given a route to it."""

    def doubt(self) -> None:
        """A route led nowhere, so it is time to look again."""
