"""Accounts book whatever they are told, as often as they are told it, so a lost or doubled message shows."""

import os
import secrets
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from perdure import activity, workflow
from perdure.common import RetryPolicy

QUEUE = "ledger"
TASK_TIMEOUT = timedelta(seconds=2)


@dataclass(frozen=True)
class Order:
    id: str
    payer: str
    payee: str
    amount: int


@dataclass(frozen=True)
class Entry:
    order_id: str
    amount: int
    approval: str


@activity.defn
async def approve() -> str:
    """Each attempt gives another answer, so one that was recorded and then replaced shows too."""
    info = activity.info()
    with Path(os.environ["LEDGER_ATTEMPTS"]).open("a") as attempts:
        attempts.write(f"{info.workflow_id} {info.workflow_run_id}/{info.activity_id}\n")
    return secrets.token_hex(8)


@workflow.defn
class Transfer:
    @workflow.run
    async def run(self, order: Order) -> str:
        approval = await workflow.execute_activity(
            approve, start_to_close_timeout=TASK_TIMEOUT, retry_policy=RetryPolicy(backoff_coefficient=1)
        )
        await workflow.get_external_workflow_handle(order.payer).signal(
            "book", Entry(order.id, -order.amount, approval)
        )
        await workflow.sleep(timedelta(milliseconds=200))  # Faults find money on its way.
        await workflow.get_external_workflow_handle(order.payee).signal("book", Entry(order.id, order.amount, approval))
        return approval


@workflow.defn
class Account:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.is_closed = False

    @workflow.run
    async def run(self) -> list[Entry]:
        await workflow.wait_condition(lambda: self.is_closed)
        return self.entries

    @workflow.signal
    def book(self, entry: Entry) -> None:
        self.entries.append(entry)

    @workflow.signal
    def close(self) -> None:
        self.is_closed = True
