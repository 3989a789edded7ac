"""The inventory service, on the queue `inventory`."""

from perdure import activity

from . import outside
from .model import Order


@activity.defn
async def reserve_inventory(order: Order) -> str:
    return await outside.ask("warehouse", f"reserve {order.quantity} items", key=activity.info().workflow_id)


@activity.defn
async def release_inventory(order: Order) -> None:
    await outside.ask("warehouse", f"release {order.quantity} items", key=activity.info().workflow_id)
