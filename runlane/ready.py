"""Ready-made agents. Give one a key to serve it: `ReflectionAgent.using(key="essay")`."""

from runlane_agents.ready.map_reduce import MapReduceAgent
from runlane_agents.ready.plan_and_solve import PlanAndSolveAgent
from runlane_agents.ready.reflection import ReflectionAgent
from runlane_agents.ready.working_memory import WorkingMemoryAgent

__all__ = ["MapReduceAgent", "PlanAndSolveAgent", "ReflectionAgent", "WorkingMemoryAgent"]
