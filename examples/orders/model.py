"""What the services send one another. On the wire the names are in camel case, as they are in a manifest."""

from decimal import Decimal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Order(Message):
    product_id: int
    price: Decimal = Field(gt=0)
    quantity: int = Field(gt=0)

    @property
    def total(self) -> Decimal:
        return self.price * self.quantity


class Receipt(Message):
    total: Decimal
    payment: str
    reservation: str
    shipment: str
