"""Run LLM agents as durable jobs on Celery and Redis.

Names load on first use, so a service that only enqueues never imports a model SDK or Celery.
"""

from typing import TYPE_CHECKING

from runlane.lazy import loader

if TYPE_CHECKING:
    from runlane.client.asynchronous import AsyncClient as AsyncClient
    from runlane.client.blocking import Client as Client
    from runlane_agents.agent import BaseAgent as BaseAgent
    from runlane_agents.context import Context as Context
    from runlane_agents.hooks import Hooks as Hooks
    from runlane_agents.mcp import MCPServer as MCPServer
    from runlane_agents.offspring import ChildFailed as ChildFailed
    from runlane_agents.ready.tool_calling import Agent as Agent
    from runlane_agents.tools import FinalAnswer as FinalAnswer
    from runlane_agents.tools import Stored as Stored
    from runlane_agents.tools import tool as tool
    from runlane_agents.values import Open as Open
    from runlane_schemas.errors import FinalError as FinalError
    from runlane_schemas.errors import Refused as Refused
    from runlane_schemas.errors import RunCancelled as RunCancelled
    from runlane_schemas.errors import RunFailed as RunFailed
    from runlane_schemas.errors import RunlaneError as RunlaneError
    from runlane_schemas.errors import ToolError as ToolError
    from runlane_schemas.errors import TransientError as TransientError
    from runlane_schemas.errors import Unavailable as Unavailable
    from runlane_schemas.errors import UsageError as UsageError
    from runlane_schemas.events import Answer as Answer
    from runlane_schemas.messages import Message as Message
    from runlane_schemas.runs import Budget as Budget
else:
    _MODULES = {
        "runlane.client.asynchronous": "AsyncClient",
        "runlane.client.blocking": "Client",
        "runlane_agents.agent": "BaseAgent",
        "runlane_agents.context": "Context",
        "runlane_agents.hooks": "Hooks",
        "runlane_agents.mcp": "MCPServer",
        "runlane_agents.offspring": "ChildFailed",
        "runlane_agents.ready.tool_calling": "Agent",
        "runlane_agents.tools": "FinalAnswer Stored tool",
        "runlane_agents.values": "Open",
        "runlane_schemas.errors": (
            "FinalError Refused RunCancelled RunFailed RunlaneError ToolError TransientError Unavailable "
            "UsageError"
        ),
        "runlane_schemas.events": "Answer",
        "runlane_schemas.messages": "Message",
        "runlane_schemas.runs": "Budget",
    }
    __all__ = sorted(name for names in _MODULES.values() for name in names.split())
    __getattr__ = loader(__name__, _MODULES)
