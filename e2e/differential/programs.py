"""Random workflow programs, each a function of its seed. A step's kind names a method of `interpreter.Interpreter`."""

from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any

STARTS = ("plain", "eager", "delayed", "with_signal", "with_update", "with_every_option")
MAX_DEPTH = 2


@dataclass
class Step:
    kind: str
    name: str  # Unique in the whole program, with its children and successors.
    options: dict[str, Any]


@dataclass
class Program:
    steps: list[Step]  # The last one ends the run.
    attempts: int  # Of its retry policy; 0 for none.


def generate(seed: int) -> tuple[str, Program]:
    """Returns one of STARTS, and the program."""
    writer = Writer(seed)
    return writer.choice(STARTS), writer.program(depth=0, is_child=False)


class Writer(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = count(1)

    def program(self, depth, is_child):
        length = self.randint(0, 3) if depth else self.randint(2, 7)
        steps = [self.pick(self.steps(depth, is_child)) for _ in range(length)]
        # After a reset, Temporal applies no close policy to the children that were started before it. Perdure does.
        first_orphan = [*(step.kind for step in steps), "orphan"].index("orphan")
        steps[first_orphan:] = [step for step in steps[first_orphan:] if step.kind != "reset"]
        return Program([*steps, self.pick(self.endings(depth, is_child))], attempts=self.choice([0, 0, 2]))

    def pick(self, menu):
        (kind,) = self.choices(list(menu), [weight for weight, _ in menu.values()])
        return Step(kind, f"{kind}-{next(self.numbers)}", menu[kind][1]())

    def one_of(self, **choices):
        return lambda: {option: self.choice(values) for option, values in choices.items()}

    def steps(self, depth, is_child):
        """Each kind of step, with its weight and a function that makes up its options."""
        one_of, flag = self.one_of, [False, True]
        refusals = ["retryable", "retryable", "non_retryable", "listed", "with_delay"]
        menu = {
            "activity": (5, one_of(failures=[0, 0, 1, 2, 3], attempts=[1, 2, 3], refusal=refusals)),
            "local_activity": (1, one_of(failures=[0, 1])),
            "late_activity": (2, one_of(timeout=["start_to_close", "heartbeat"], attempts=[1, 2])),
            "unserved_activity": (1, one_of(timeout=["schedule_to_start", "schedule_to_close"])),
            "cancel_waiting_activity": (2, one_of(how=["TRY_CANCEL", "WAIT_CANCELLATION_COMPLETED", "ABANDON"])),
            "cancel_running_activity": (2, one_of(obeys=flag)),
            "fan_out": (2, lambda: {"order": self.sample(range(3), 3), "by_id": self.choice(flag)}),
            "timer": (2, one_of(milliseconds=[1, 50, 200])),
            "cancel_timer": (1, dict),
            "leave_pending": (1, one_of(what=["timer", "activity", "update"])),
            "signals": (2, one_of(count=[1, 3])),
            "buffered_signals": (2, one_of(count=[1, 3])),
            "update": (5, one_of(outcome=["completes", "fails", "rejected", "runs_activity"])),
            "survive_cancellation": (1, dict),
            "upsert": (2, one_of(what=["memo", "search_attribute", "patch"], remove=flag)),
            "call_nobody": (1, one_of(how=["signal", "cancel"])),
            "duplicate_child": (1, dict),
            "bug": (1, dict),
        }
        if depth < MAX_DEPTH:
            meddling = one_of(meddle=["not", "not", "signal", "cancel", "terminate"])
            menu["child"] = (4, lambda: {"program": self.program(depth + 1, is_child=True), **meddling()})
            menu["orphan"] = (2, one_of(policy=["TERMINATE", "REQUEST_CANCEL", "ABANDON"]))
        if not is_child:
            menu["reset"] = (1, dict)
        return menu

    def endings(self, depth, is_child):
        menu = {
            "complete": (4, dict),
            "complete_past_signal": (1, dict),
            "fail": (3, self.one_of(until_attempt=[2, 9], retryable=[True, True, False])),
            "get_cancelled": (2, dict),
            "get_terminated": (1, dict),
            "time_out": (1, dict),
        }
        if depth < MAX_DEPTH:
            menu["continue_as_new"] = (3, lambda: {"program": self.program(depth + 1, is_child)})
        return menu
