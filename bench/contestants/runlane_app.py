"""Runlane's agents, served with `runlane worker bench.contestants.runlane_app`."""

from typing import Any

from bench.contestants import workload
from bench.model.script import SYSTEM_PROMPT
from runlane import Agent


# The peers call the tool inline; as a plain `def` it would go to the thread pool.
async def find_order(order_id: int) -> dict[str, Any]:
    """Look an order up."""
    return workload.find_order(order_id)


chat = Agent(workload.CHAT, SYSTEM_PROMPT)
support = Agent(workload.SUPPORT, SYSTEM_PROMPT, tools=[find_order])
