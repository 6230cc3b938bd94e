"""Types that Runlane hands to your code, for annotations."""

from runlane.client.blocking import Conversation, Group, Run
from runlane.client.conversation import AsyncConversation
from runlane.client.group import AsyncGroup
from runlane.client.run import AsyncRun
from runlane_agents.tool_loop import Reply
from runlane_agents.tool_step import ToolUse
from runlane_agents.tools import Tool
from runlane_schemas.errors import ErrorInfo
from runlane_schemas.events import Event, FinalEvent
from runlane_schemas.messages import FileInfo, Summary

__all__ = [
    "AsyncConversation",
    "AsyncGroup",
    "AsyncRun",
    "Conversation",
    "ErrorInfo",
    "Event",
    "FileInfo",
    "FinalEvent",
    "Group",
    "Reply",
    "Run",
    "Summary",
    "Tool",
    "ToolUse",
]
