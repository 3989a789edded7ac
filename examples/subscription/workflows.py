"""The subscription's workflow. While it sleeps it needs no worker and no memory."""

import asyncio
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import partial

from perdure import workflow
from perdure.exceptions import ActivityError

from .activities import Invoice, charge, close_account, onboard, upgrade

TRIAL = timedelta(days=60)
PERIOD = timedelta(days=30)
INVOICES_PER_RUN = 12

do = partial(workflow.execute_activity, start_to_close_timeout=timedelta(minutes=1))


@dataclass(frozen=True)
class Plan:
    customer: str
    price: Decimal
    next_invoice: int = 1


@workflow.defn
class Subscription:
    @workflow.run
    async def run(self, plan: Plan) -> None:
        try:
            if plan.next_invoice == 1:
                await do(onboard, plan.customer)
                await workflow.sleep(TRIAL)
                await do(upgrade, plan.customer)
            for number in range(plan.next_invoice, plan.next_invoice + INVOICES_PER_RUN):
                await do(charge, Invoice(plan.customer, number, plan.price))
                await workflow.sleep(PERIOD)
        except (asyncio.CancelledError, ActivityError):  # The customer left, or their card was refused for good.
            await do(close_account, plan.customer)
            raise
        # A new run starts with an empty history, so the subscription can go on for ever.
        workflow.continue_as_new(replace(plan, next_invoice=plan.next_invoice + INVOICES_PER_RUN))
