"""The order as a Restate workflow. `run_typed` returns only once the server has its step's result in its log."""

from typing import Any

import restate

order = restate.Workflow("Order")


async def fulfil(stage: str, purchase: dict[str, Any]) -> str:
    return f"{stage} {purchase['id']}"


@order.main()
async def run(context: restate.WorkflowContext, purchase: dict[str, Any]) -> list[str]:
    return [
        await context.run_typed(stage, fulfil, stage=stage, purchase=purchase)
        for stage in ("debit", "reserve", "ship", "complete")
    ]


app = restate.app([order])
