from runlane import Agent

ORDERS = {7: {"item": "a teapot", "status": "shipped", "arrives": "Friday"}}


def find_order(order_id: int) -> dict[str, str]:
    """Look an order up."""
    return ORDERS.get(order_id, {"status": "no such order"})


support = Agent("support", "You help customers with their orders.", tools=[find_order])
