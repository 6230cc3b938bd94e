"""The application that every contestant serves: two agents, one tool and a conversation's past."""

from typing import Any

CHAT = "chat"
SUPPORT = "support"  # the agent with the tool
HISTORY_MESSAGES = 20

_EXCHANGE = [
    ("user", "I ordered a desk lamp last week and the tracking page has not changed since. Any news?"),
    ("assistant", "It left our warehouse on Monday and is at the local depot, so expect it within two days."),
]
HISTORY = [{"role": role, "content": text} for role, text in _EXCHANGE * (HISTORY_MESSAGES // 2)]


def find_order(order_id: int) -> dict[str, Any]:
    """Look an order up."""
    return {"order_id": order_id, "status": "shipped", "carrier": "post", "days_left": 2}


def history_key(conversation_id: str) -> str:
    """Where the peers keep a conversation."""
    return f"history:{conversation_id}"
