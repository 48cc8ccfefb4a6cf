"""What follows a request's end: its report is completed, the memory learns, and advice is given."""

from collections import Counter
from collections.abc import Sequence

from proxy.core.model.usage import TokenUsage
from proxy.core.session.advice import advise
from proxy.core.session.attempts import ChatSummary, Summary
from proxy.core.session.cut_prompts import OllamaPrompt
from proxy.core.session.hints import find_hints
from proxy.core.session.learning import learn
from proxy.core.session.memory import Memory
from proxy.core.session.observer import Observer
from proxy.core.session.repairer import Repairer
from proxy.core.session.report import Report


def report_repairs(report: Report, chat: ChatSummary, repairer: Repairer, unsplit: int) -> None:
    """`unsplit` large deltas were marked by the rule, and then left as they came."""
    report.profile = chat.recognised or chat.last.target.policy.profile
    report.api = chat.last.settings.api
    report.mends = chat.last.mends
    report.repairs = repairer.repairs - Counter(split_content=unsplit)
    report.tidy_rules = repairer.tidy_rules
    report.usage = TokenUsage.read(repairer.stream.usage or {})
    if chat.has_recovered:
        report.repairs["empty_stream"] += 1
    if report.ending and repairer.first_chunk:
        report.hints = find_hints(repairer.answer, chat.last, report.finish, report.ending)
    if report.was_accepted and repairer.first_chunk:
        _check_prompt(report, OllamaPrompt.of(chat.last, repairer.first_chunk, report.usage.prompt))


def _check_prompt(report: Report, prompt: OllamaPrompt | None) -> None:
    if prompt is None:
        return
    hint = prompt.hint_by_counts()
    if hint:
        report.hints += (hint,)
    else:
        report.prompt_in_doubt = prompt


def learn_and_advise(
    summary: Summary, report: Report, memory: Memory, observers: Sequence[Observer], now: float
) -> None:
    discoveries = learn(summary, report, memory, now)
    for line in advise(summary, discoveries, report, memory):
        for observer in observers:
            observer.advised(line)
