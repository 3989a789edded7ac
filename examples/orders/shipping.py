"""The shipping service, on the queue `shipping`."""

from perdure import activity
from perdure.exceptions import ApplicationError

from . import outside
from .model import Order


@activity.defn
async def ship_goods(order: Order) -> str:
    if order.quantity > outside.MAX_PARCEL_QUANTITY:
        raise ApplicationError(f"A parcel holds at most {outside.MAX_PARCEL_QUANTITY} items.", non_retryable=True)
    return await outside.ask("carrier", f"ship {order.quantity} items", key=activity.info().workflow_id)
