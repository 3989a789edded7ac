"""The order's workflow. It calls activities by name, so workers on either SDK can serve them."""

from datetime import timedelta
from functools import partial

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

with workflow.unsafe.imports_passed_through():
    from ..model import Order, Receipt

TIMEOUT = timedelta(minutes=1)

do = partial(workflow.execute_activity, start_to_close_timeout=TIMEOUT, retry_policy=RetryPolicy(maximum_attempts=3))
undo = partial(workflow.execute_activity, start_to_close_timeout=TIMEOUT)


@workflow.defn
class OrderFulfillment:
    @workflow.run
    async def run(self, order: Order) -> Receipt:
        undos = []
        try:
            undos.append(("refund_payment", "payments"))
            payment = await do("debit_payment", order, task_queue="payments")
            undos.append(("release_inventory", "inventory"))
            reservation = await do("reserve_inventory", order, task_queue="inventory")
            shipment = await do("ship_goods", order, task_queue="shipping")
        except ActivityError:
            for step, queue in reversed(undos):
                await undo(step, order, task_queue=queue)
            raise
        receipt = Receipt(total=order.total, payment=payment, reservation=reservation, shipment=shipment)
        await workflow.execute_local_activity("complete_order", receipt, start_to_close_timeout=TIMEOUT)
        return receipt
