"""The payment service, on the queue `payments`."""

from perdure import activity

from . import outside
from .model import Order


@activity.defn
async def debit_payment(order: Order) -> str:
    return await outside.ask("bank", f"debit {order.total}", key=activity.info().workflow_id)


@activity.defn
async def refund_payment(order: Order) -> None:
    await outside.ask("bank", f"refund {order.total}", key=activity.info().workflow_id)
