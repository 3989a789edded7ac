"""The controller's side of one WorkflowDeployment's rollout, which the service keeps."""

from perdure.stream import extensions as api
from perdure.stream.connection import Connection
from perdure_operator.controllers.deployments.versions import Lineage
from perdure_operator.controllers.kube.client import Key


class Steering:
    def __init__(self, service: Connection, key: Key) -> None:
        self._service = service
        self._key = key
        self._revision, self._rollout = 0, api.Rollout()
        self.lineage = Lineage()

    async def has_led_to(self, load: api.FleetLoad) -> bool:
        """Whether the load was counted under our lineage. If not, a newer one is on its way."""
        if (self._revision, self._rollout) != (load.revision, load.rollout):
            stored = await self._service.call("GetRollout", api.GetRolloutRequest(*self._key), api.GetRolloutResponse)
            self._revision, self._rollout = stored.revision, stored.rollout
            self.lineage = Lineage.from_notes(stored.notes)
        return (self._revision, self._rollout) == (load.revision, load.rollout)

    async def steer(self, lineage: Lineage, rollout: api.Rollout) -> None:
        if (lineage, rollout) != (self.lineage, self._rollout):
            request = api.SetRolloutRequest(*self._key, self._revision, rollout, lineage.as_notes())
            self._revision = (await self._service.call("SetRollout", request, api.SetRolloutResponse)).revision
            self.lineage, self._rollout = lineage, rollout
