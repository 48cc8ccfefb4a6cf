"""Every mend, in the order in which they are applied, whichever was learnt first."""

from proxy.core.mends.alternating_roles import AlternatingRoles
from proxy.core.mends.base import Mend
from proxy.core.mends.call_ids import CallIds
from proxy.core.mends.calls_as_text import CallsAsText
from proxy.core.mends.content_parts import ContentParts
from proxy.core.mends.developer_role import DeveloperRole
from proxy.core.mends.empty_members import EmptyMembers
from proxy.core.mends.empty_tools import EmptyTools
from proxy.core.mends.empty_turns import EmptyTurns
from proxy.core.mends.filler_turns import FillerTurns
from proxy.core.mends.history_arguments import HistoryArguments
from proxy.core.mends.json_object import JsonObject
from proxy.core.mends.limit_too_large import LimitTooLarge
from proxy.core.mends.long_descriptions import LongDescriptions
from proxy.core.mends.max_completion_tokens import MaxCompletionTokens
from proxy.core.mends.max_tokens import MaxTokens
from proxy.core.mends.missing_results import MissingResults
from proxy.core.mends.named_tool_choice import NamedToolChoice
from proxy.core.mends.null_content import NullContent
from proxy.core.mends.one_call_per_turn import OneCallPerTurn
from proxy.core.mends.part_spelling import PartSpelling
from proxy.core.mends.prefill import Prefill
from proxy.core.mends.prompt_schema import PromptSchema
from proxy.core.mends.prompt_tool_choice import PromptToolChoice
from proxy.core.mends.prompt_tools import PromptTools
from proxy.core.mends.reasoning_as_text import ReasoningAsText
from proxy.core.mends.reasoning_dropped import ReasoningDropped
from proxy.core.mends.reasoning_effort import ReasoningEffort
from proxy.core.mends.reasoning_parts import ReasoningParts
from proxy.core.mends.reasoning_renamed import ReasoningRenamed
from proxy.core.mends.reasoning_required import ReasoningRequired
from proxy.core.mends.result_images import ResultImages
from proxy.core.mends.schema_bounds import SchemaBounds
from proxy.core.mends.schema_keywords import SchemaKeywords
from proxy.core.mends.schema_pattern import SchemaPattern
from proxy.core.mends.schema_references import SchemaReferences
from proxy.core.mends.schema_types import SchemaTypes
from proxy.core.mends.speaker_names import SpeakerNames
from proxy.core.mends.stop_in_proxy import StopInProxy
from proxy.core.mends.stray_results import StrayResults
from proxy.core.mends.stream_mode import StreamMode
from proxy.core.mends.system_as_user import SystemAsUser
from proxy.core.mends.system_first import SystemFirst
from proxy.core.mends.thought_signature import ThoughtSignature
from proxy.core.mends.tool_defaults import ToolDefaults
from proxy.core.mends.tool_names import ToolNames
from proxy.core.mends.tool_spelling import ToolSpelling
from proxy.core.mends.unknown_fields import UnknownFields

_ORDER: list[type[Mend]] = [
    StreamMode,  # it adds `stream_options`, which the server may refuse in turn
    # What says nothing goes early, so that the mends below see plain members.
    DeveloperRole,
    EmptyMembers,
    PartSpelling,
    UnknownFields,
    # Tools
    EmptyTools,
    NamedToolChoice,
    ToolSpelling,
    ToolDefaults,
    ToolNames,
    SchemaReferences,
    SchemaTypes,
    SchemaPattern,
    SchemaBounds,
    SchemaKeywords,
    # The order of turns. The result of each may be refused in a way that a later one mends.
    EmptyTurns,
    SpeakerNames,
    SystemFirst,
    StrayResults,
    MissingResults,
    ResultImages,
    OneCallPerTurn,
    HistoryArguments,
    CallIds,
    CallsAsText,
    # What stands in for a feature adds to the system's and the user's messages.
    JsonObject,
    PromptSchema,
    PromptTools,
    PromptToolChoice,
    LongDescriptions,
    # Roles
    SystemAsUser,
    AlternatingRoles,
    FillerTurns,
    Prefill,
    # The members of messages, also of those that the mends above have made
    ReasoningParts,
    ReasoningRequired,
    ReasoningRenamed,
    ReasoningAsText,
    ReasoningDropped,
    ThoughtSignature,
    NullContent,
    ContentParts,
    # Other fields
    StopInProxy,
    ReasoningEffort,
    MaxCompletionTokens,
    MaxTokens,
    LimitTooLarge,
]

MENDS = {mend.name: mend() for mend in _ORDER}
