"""What the subscription asks of the rest of the business. Here each step only logs."""

from dataclasses import dataclass
from decimal import Decimal

from perdure import activity


@dataclass(frozen=True)
class Invoice:
    customer: str
    number: int  # An activity can run twice, so a payment provider would use this to charge only once.
    amount: Decimal


@activity.defn
async def onboard(customer: str) -> None:
    activity.logger.info("Welcoming %s to the trial", customer)


@activity.defn
async def upgrade(customer: str) -> None:
    activity.logger.info("Moving %s to the paid plan", customer)


@activity.defn
async def charge(invoice: Invoice) -> None:
    activity.logger.info("Charging %s %s for invoice %d", invoice.customer, invoice.amount, invoice.number)


@activity.defn
async def close_account(customer: str) -> None:
    activity.logger.info("Closing the account of %s", customer)
