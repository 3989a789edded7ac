"""The order's workflow, on the queue `orders`."""

from datetime import timedelta
from functools import partial

from perdure import activity, workflow
from perdure.common import RetryPolicy
from perdure.exceptions import ActivityError

from . import inventory, payments, shipping
from .model import Order, Receipt

TIMEOUT = timedelta(minutes=1)

do = partial(workflow.execute_activity, start_to_close_timeout=TIMEOUT, retry_policy=RetryPolicy(maximum_attempts=3))
undo = partial(workflow.execute_activity, start_to_close_timeout=TIMEOUT)  # Tried until it works.


@activity.defn
async def complete_order(receipt: Receipt) -> None:
    activity.logger.info("Sold goods for %s", receipt.total)


@workflow.defn
class OrderFulfillment:
    @workflow.run
    async def run(self, order: Order) -> Receipt:
        # Each undo is noted before its step, because a step that timed out may still have taken effect.
        undos = []
        try:
            undos.append((payments.refund_payment, "payments"))
            payment = await do(payments.debit_payment, order, task_queue="payments")
            undos.append((inventory.release_inventory, "inventory"))
            reservation = await do(inventory.reserve_inventory, order, task_queue="inventory")
            shipment = await do(shipping.ship_goods, order, task_queue="shipping")
        except ActivityError:
            for step, queue in reversed(undos):
                await undo(step, order, task_queue=queue)
            raise
        receipt = Receipt(total=order.total, payment=payment, reservation=reservation, shipment=shipment)
        await workflow.execute_local_activity(complete_order, receipt, start_to_close_timeout=TIMEOUT)
        return receipt
