"""What a namespace keeps about itself."""

from msgspec import Struct

from perdure_operator.engine.search_attributes import Type
from perdure_operator.engine.times import DAY
from perdure_operator.history.codec import FORMAT
from perdure_operator.history.documents import Documents
from perdure_operator.stores.contract import StoreRefused


class Settings(Struct):
    retention: int = 7 * DAY
    description: str = ""
    owner_email: str = ""
    data: dict[str, str] = {}
    search_attributes: dict[str, Type] = {}

    @staticmethod
    def load(documents: Documents) -> "Settings":
        return documents.take("settings", Settings).get("", Settings())

    def save(self, documents: Documents) -> None:
        documents.put("settings", "", self)


class Ledger(Struct):
    format: int = FORMAT
    last_number: int = 0  # Of those that runs, lanes and tickets are given.

    @staticmethod
    def load(documents: Documents) -> "Ledger":
        ledger = documents.take("ledger", Ledger).get("", Ledger())
        if ledger.format > FORMAT:
            raise StoreRefused(
                f"Its runs are in format {ledger.format}, and this release reads {FORMAT}. Upgrade Perdure."
            )
        return ledger
