"""Every rule, in the order that chunks pass them. The config only selects from this list."""

from proxy.core.rules.base import Rule
from proxy.core.rules.calls.argument_types import ArgumentTypes
from proxy.core.rules.calls.text_tool_calls import TextToolCalls
from proxy.core.rules.calls.tool_calls import ToolCalls
from proxy.core.rules.markup.harmony import Harmony
from proxy.core.rules.markup.json_answer import JsonAnswer
from proxy.core.rules.markup.reasoning_field import ReasoningField
from proxy.core.rules.markup.replace_text import ReplaceText
from proxy.core.rules.markup.special_tokens import SpecialTokens
from proxy.core.rules.markup.stop_strings import StopStrings
from proxy.core.rules.markup.tag_fragment import TagFragment
from proxy.core.rules.markup.think_tags import ThinkTags
from proxy.core.rules.markup.thought_channel import ThoughtChannel
from proxy.core.rules.repeats.cumulative_content import CumulativeContent
from proxy.core.rules.repeats.final_replay import FinalReplay
from proxy.core.rules.repeats.first_token_echo import FirstTokenEcho
from proxy.core.rules.structure.assume_finished import AssumeFinished
from proxy.core.rules.structure.content_shape import ContentShape
from proxy.core.rules.structure.empty_stream import EmptyStream
from proxy.core.rules.structure.envelope import Envelope
from proxy.core.rules.structure.extra_reasoning import ExtraReasoning
from proxy.core.rules.structure.finish_reason import FinishReason
from proxy.core.rules.structure.role import Role
from proxy.core.rules.structure.split_content import SplitContent
from proxy.core.rules.structure.usage import Usage

_ORDER: list[type[Rule]] = [
    # What came in: after these, a finish is real and stands alone, and text is a string.
    Envelope,
    ExtraReasoning,
    EmptyStream,
    AssumeFinished,
    FinishReason,
    ContentShape,
    # Text that came twice. A replay restates the doubled first token too, so it goes first.
    CumulativeContent,
    FinalReplay,
    FirstTokenEcho,
    # Markup in the text. Reasoning is taken out before anything looks for stop strings or calls.
    ReplaceText,
    TagFragment,
    SpecialTokens,
    Harmony,
    ThoughtChannel,
    ThinkTags,
    StopStrings,
    TextToolCalls,
    JsonAnswer,
    ReasoningField,
    # What goes out, including all that the rules above have made.
    ToolCalls,
    ArgumentTypes,
    Usage,
    Role,
    SplitContent,  # last, since an edit would make a LargeDelta a plain chunk again
]

RULES = {rule.name: rule for rule in _ORDER}
