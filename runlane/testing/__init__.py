"""Test an agent with no Redis and no provider."""

from runlane.testing.local import LocalRun, run_agent, run_agent_async
from runlane.testing.scripted import Reply, ScriptedModel, call
from runlane.testing.server import serve_model
from runlane_agents.memory import InProcessMemory

__all__ = [
    "InProcessMemory",
    "LocalRun",
    "Reply",
    "ScriptedModel",
    "call",
    "run_agent",
    "run_agent_async",
    "serve_model",
]
