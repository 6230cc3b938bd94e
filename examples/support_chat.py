"""A support chat in which a refund waits for a person's approval.

Serve it with `runlane worker examples.support_chat`, then chat with `python -m examples.support_chat`.
Run both from the repository's root, with one RUNLANE_REDIS_URL. The worker needs RUNLANE_MODEL and its key.
"""

import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from uuid import uuid4

from runlane import Agent, Client, Context, ToolError, tool


@dataclass
class Order:
    customer: str
    item: str
    cents: int


@dataclass
class Shop:
    """Stands in for a database and a payment API."""

    orders: dict[int, Order]
    refunds: dict[int, str] = field(default_factory=dict)


async def lifespan() -> AsyncIterator[Shop]:
    yield Shop({7: Order("customer-1", "teapot", 2400), 8: Order("customer-2", "kettle", 5900)})


async def find_order(ctx: Context[Shop], order_id: int) -> Order:
    """Look up one of the customer's orders."""
    order = ctx.deps.orders.get(order_id)
    if order is None or order.customer != ctx.user_id:  # the user comes from the request, never the model
        raise ToolError(f"this customer has no order {order_id}")
    return order


@tool(approval=True)
async def refund(ctx: Context[Shop], order_id: int, reason: str) -> str:
    """Refund an order in full."""
    order = await find_order(ctx, order_id)
    # A call repeated after a crash has the same key, and a second request for a refund has another.
    if ctx.deps.refunds.setdefault(order_id, ctx.idempotency_key) != ctx.idempotency_key:
        raise ToolError("this order has been refunded already")
    return f"refunded {order.cents} cents"


support = Agent(
    "support_chat",
    "You help a shop's customers. Look an order up before you speak of it, and refund what arrived damaged.",
    tools=[find_order, refund],
)


def main() -> None:
    client, conversation_id = Client(), uuid4().hex
    print("Ask about order 7. Ctrl-D ends the chat.")
    for line in sys.stdin:
        run = client.send(support, line.strip(), conversation_id=conversation_id, user_id="customer-1")
        for event in run.events():
            if event.type == "chunk":
                print(event.text, end="", flush=True)
            elif event.type == "reset":
                print("\n(starting again)")
            elif event.type == "waiting" and event.call_id:
                run.approve(event.call_id, input(f"Allow {event.name} {event.arguments}? [y/N] ") == "y")
        print()
        run.result()  # raises if the turn failed


if __name__ == "__main__":
    main()
