"""The events that `agent.stream` yields and hooks are given."""

from omni_nb.core.events import (
    ApprovalRequested,
    Decided,
    Event,
    MessageSent,
    ModelFinished,
    ModelRetried,
    ModelStarted,
    Notice,
    Progress,
    TextDelta,
    ThinkingDelta,
    ToolFinished,
    ToolStarted,
    TurnFinished,
    TurnResumed,
    TurnStarted,
)

__all__ = [
    "ApprovalRequested",
    "Decided",
    "Event",
    "MessageSent",
    "ModelFinished",
    "ModelRetried",
    "ModelStarted",
    "Notice",
    "Progress",
    "TextDelta",
    "ThinkingDelta",
    "ToolFinished",
    "ToolStarted",
    "TurnFinished",
    "TurnResumed",
    "TurnStarted",
]
