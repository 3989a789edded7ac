"""Workflow code, as the server sees it: a few tasks of random commands, a wait for all that they began, and a close."""

from datetime import timedelta

from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.enums.v1 import CommandType
from temporalio.api.protocol.v1 import Message
from temporalio.api.update.v1 import Acceptance, Rejection, Response

QUEUES = ("orders", "mail")
WORKFLOW_IDS = ("ant", "bee", "cat", "dog", "eel")


def text(words):
    return Payloads(payloads=[Payload(data=words.encode())])


def seconds(world, *choices):
    return timedelta(seconds=world.pick(*choices))


def retry_policy(world):
    return {"initial_interval": seconds(world, 0.1, 1), "maximum_attempts": world.pick(1, 2, 3)}


def run_options(world, generations):
    """For a start of any kind. `generations` bounds the children and continuations that descend from the run."""
    return {
        "workflow_type": {"name": "Improvise"},
        "task_queue": {"name": world.pick(*QUEUES)},
        "input": text(f"{world.pick(1, 2, 3, 5)} {generations}"),
        "workflow_task_timeout": seconds(world, 1, 3),
        "workflow_run_timeout": seconds(world, 0, 0, 0, 0, 4),
        "retry_policy": retry_policy(world) if world.chance(0.2) else None,
    }


class Turn:
    """The answer to one workflow task."""

    def __init__(self, world, history, requests):
        self.commands = []
        self.messages = []
        self._world = world
        self._history = history
        self._timers = [timer.timer_id for timer in history.pending["timer"].values()]
        steps, self._generations = map(int, history.started.input.payloads[0].data.split())
        has_more = history.tasks_completed < steps and not history.cancel_requested_id

        for update_id in {**history.admitted, **dict.fromkeys(requests)}:
            if update_id not in history.accepted:
                self._validate(update_id, may_reject=update_id not in history.admitted)
        for update_id in history.accepted:
            if update_id not in history.outcomes and world.chance(0.7):
                self._finish(update_id)
        answers = len(self.commands)
        if has_more and not (requests and world.chance(0.5)):
            for _ in range(world.pick(1, 1, 2, 4)):
                world.pick(*_MOVES)(self)
        if not (self._is_waiting() or len(self.commands) > answers) or (not has_more and world.chance(0.15)):
            self._start_timer() if has_more else self._close()

    def _is_waiting(self):
        pending = self._history.pending
        # A child that a reset run inherits may have ended when there was no parent to tell.
        has_children = any(event_id > self._history.reset_id for event_id in pending["child"])
        return has_children or pending["activity"] or pending["timer"] or pending["external"]

    def _order(self, kind, **attributes):
        command_type = CommandType.Value(f"COMMAND_TYPE_{kind.upper()}")
        self.commands.append(Command(command_type=command_type, **{f"{kind}_command_attributes": attributes}))

    def _say(self, update_id, body):
        message = Message(id=self._world.name("message"), protocol_instance_id=update_id)
        message.body.Pack(body)
        self.messages.append(message)
        if not isinstance(body, Rejection):
            self._order("protocol_message", message_id=message.id)

    def _validate(self, update_id, may_reject):
        if may_reject and self._world.chance(0.3):
            self._say(update_id, Rejection(failure={"message": "No."}))
            return
        self._say(update_id, Acceptance())
        if self._world.chance(0.5):
            self._finish(update_id)

    def _finish(self, update_id):
        self._say(update_id, Response(outcome={"success": text(self._world.name("outcome"))}))

    def _schedule_activity(self):
        world = self._world
        self._order(
            "schedule_activity_task",
            activity_id=world.name("activity"),
            activity_type={"name": "Work"},
            task_queue={"name": world.pick(*QUEUES)},
            start_to_close_timeout=seconds(world, 1, 3),
            schedule_to_start_timeout=seconds(world, 0, 0, 0, 1),
            schedule_to_close_timeout=seconds(world, 0, 0, 5),
            heartbeat_timeout=seconds(world, 0, 0, 0.5),
            retry_policy=retry_policy(world),
            request_eager_execution=world.chance(0.2),
            priority={"priority_key": world.pick(0, 0, 0, 1)},
        )

    def _fan_out(self):
        for _ in range(self._world.pick(2, 2, 7)):
            self._schedule_activity()

    def _cancel_activity(self):
        if activities := self._history.pending["activity"]:
            self._order("request_cancel_activity_task", scheduled_event_id=self._world.pick(*activities))

    def _start_timer(self):
        duration = seconds(self._world, 0.01, 0.5, 2, 6)
        self._order("start_timer", timer_id=self._world.name("timer"), start_to_fire_timeout=duration)

    def _cancel_timer(self):
        if self._timers:
            self._order("cancel_timer", timer_id=self._timers.pop())
            self._start_timer()

    def _start_child(self):
        world = self._world
        if self._generations:
            self._order(
                "start_child_workflow_execution",
                workflow_id=world.pick(*WORKFLOW_IDS, *[world.name("child")] * 5),
                parent_close_policy=world.pick(1, 2, 3),
                workflow_id_reuse_policy=world.pick(1, 1, 2, 3, 4),
                **run_options(world, self._generations - 1),
            )

    def _neighbour(self):
        children = [child.workflow_id for child in self._history.pending["child"].values()]
        return self._world.pick(*WORKFLOW_IDS, *children * 3)

    def _signal_another(self):
        execution, name = {"workflow_id": self._neighbour()}, self._world.name("letter")
        self._order("signal_external_workflow_execution", execution=execution, signal_name=name)

    def _cancel_another(self):
        self._order("request_cancel_external_workflow_execution", workflow_id=self._neighbour())

    def _close(self):
        world = self._world
        if self._history.cancel_requested_id:
            self._order("cancel_workflow_execution")
        elif self._generations and world.chance(0.3):
            self._order("continue_as_new_workflow_execution", **run_options(world, self._generations - 1))
        elif world.chance(0.2):
            self._order("fail_workflow_execution", failure={"message": "It failed."})
        else:
            self._order("complete_workflow_execution", result=text("done"))


_MOVES = (
    *[Turn._schedule_activity, Turn._start_timer, Turn._start_child, Turn._signal_another] * 2,
    Turn._fan_out,
    Turn._cancel_activity,
    Turn._cancel_timer,
    Turn._cancel_another,
)
