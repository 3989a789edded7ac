"""Which runs a list asks for, as a tree that a store can turn into a query with every value bound."""

from typing import Literal

from msgspec import Struct

Operator = Literal["=", "<", "<=", ">", ">=", "in", "starts_with", "exists"]


class Column(Struct, frozen=True):
    """Tests a field of `RunRow`, or `duration`, which is the time from execution to close."""

    name: str
    operator: Operator
    values: tuple[str | int | float, ...] = ()


class Attribute(Struct, frozen=True):
    """Holds if any value of the run's search attribute passes the test."""

    name: str
    operator: Operator
    values: tuple[str | int | float, ...] = ()


class Not(Struct, frozen=True):
    condition: "Condition"


class AllOf(Struct, frozen=True):
    conditions: tuple["Condition", ...]


class AnyOf(Struct, frozen=True):
    conditions: tuple["Condition", ...]


Condition = Column | Attribute | Not | AllOf | AnyOf
