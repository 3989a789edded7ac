"""The activities of all the services."""

from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from .. import outside
from ..model import Order, Receipt


async def ask(system: str, request: str) -> str:
    return await outside.ask(system, request, key=activity.info().workflow_id)


@activity.defn
async def debit_payment(order: Order) -> str:
    return await ask("bank", f"debit {order.total}")


@activity.defn
async def refund_payment(order: Order) -> None:
    await ask("bank", f"refund {order.total}")


@activity.defn
async def reserve_inventory(order: Order) -> str:
    return await ask("warehouse", f"reserve {order.quantity} items")


@activity.defn
async def release_inventory(order: Order) -> None:
    await ask("warehouse", f"release {order.quantity} items")


@activity.defn
async def ship_goods(order: Order) -> str:
    if order.quantity > outside.MAX_PARCEL_QUANTITY:
        raise ApplicationError(f"A parcel holds at most {outside.MAX_PARCEL_QUANTITY} items.", non_retryable=True)
    return await ask("carrier", f"ship {order.quantity} items")


@activity.defn
async def complete_order(receipt: Receipt) -> None:
    activity.logger.info("Sold goods for %s", receipt.total)


BY_QUEUE: dict[str, list[Callable[..., Any]]] = {
    "orders": [complete_order],
    "payments": [debit_payment, refund_payment],
    "inventory": [reserve_inventory, release_inventory],
    "shipping": [ship_goods],
}
