"""Every mend, in the order in which they are applied, whichever was learnt first."""

from proxy.core.mends.alternating_roles import AlternatingRoles
from proxy.core.mends.base import Mend
from proxy.core.mends.call_ids import CallIds
from proxy.core.mends.content_parts import ContentParts
from proxy.core.mends.developer_role import DeveloperRole
from proxy.core.mends.empty_tools import EmptyTools
from proxy.core.mends.history_arguments import HistoryArguments
from proxy.core.mends.json_object import JsonObject
from proxy.core.mends.limit_too_large import LimitTooLarge
from proxy.core.mends.max_completion_tokens import MaxCompletionTokens
from proxy.core.mends.named_tool_choice import NamedToolChoice
from proxy.core.mends.null_content import NullContent
from proxy.core.mends.reasoning_dropped import ReasoningDropped
from proxy.core.mends.reasoning_effort import ReasoningEffort
from proxy.core.mends.reasoning_renamed import ReasoningRenamed
from proxy.core.mends.reasoning_required import ReasoningRequired
from proxy.core.mends.schema_bounds import SchemaBounds
from proxy.core.mends.schema_pattern import SchemaPattern
from proxy.core.mends.system_first import SystemFirst
from proxy.core.mends.thought_signature import ThoughtSignature
from proxy.core.mends.tool_defaults import ToolDefaults
from proxy.core.mends.tool_names import ToolNames
from proxy.core.mends.unknown_fields import UnknownFields

_ORDER: list[type[Mend]] = [
    # Roles. The result of each may be refused in a way that the next one mends.
    DeveloperRole,
    SystemFirst,
    AlternatingRoles,
    # The members of messages
    NullContent,
    ContentParts,
    ReasoningRequired,
    ReasoningRenamed,
    ReasoningDropped,
    ThoughtSignature,
    CallIds,
    HistoryArguments,
    # Tools
    EmptyTools,
    NamedToolChoice,
    ToolDefaults,
    ToolNames,
    SchemaPattern,
    SchemaBounds,
    # Other fields
    JsonObject,
    ReasoningEffort,
    MaxCompletionTokens,
    UnknownFields,
    LimitTooLarge,
]

MENDS = {mend.name: mend() for mend in _ORDER}
