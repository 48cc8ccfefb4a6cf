"""Runs chunks through the rules, and owns what each rule would otherwise have to remember.

That is: one instance of a per-choice rule for each choice, one flush for each instance, the usage so far, a verdict on
how the stream ended, and the count of repairs, which follows from chunk identity alone.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from proxy.core.mends.tool_names import with_client_names
from proxy.core.model.answer import Answer
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.stream_state import MAX_CHOICES, StreamState
from proxy.core.rules import RULES
from proxy.core.rules.base import ALWAYS, NEVER, Options, Rule
from proxy.core.rules.structure.finish_reason import standard_reason
from proxy.core.text.jsonio import Json, as_object

_MAY_CHANGE = ("model", "system_fingerprint", "service_tier")


class RuleObserver:
    """Hears what the rules do with each chunk."""

    # Only with this does it hear anything. That rules out the fast path.
    needs_chunks = False

    def decoded(self, chunk: Chunk) -> None:
        """A chunk of the upstream's enters the rules."""

    def changed(self, rule: str, fed: Chunk | None, result: list[Chunk]) -> None:
        """A rule held, dropped, made or released chunks."""


class Pipeline:
    def __init__(
        self,
        stream: StreamState,
        emit: Callable[[Chunk], None],
        observers: Sequence[RuleObserver] = (),
    ) -> None:
        self.answer = Answer()
        self._stream = stream
        self._emit = emit
        self._observers = [observer for observer in observers if observer.needs_chunks]
        self._selected: list[tuple[type[Rule], Options]] = []
        self._shared: dict[str, Rule] = {}
        self._envelope: Rule | None = None
        self._chains: dict[
            int, list[Rule]
        ] = {}  # by choice index; all have the same rules at the same positions
        self._envelope_seen: Json = {}
        self._finishes: dict[int, str] = {}
        self._taken: dict[str, int] = {}  # by rule: the chunks that went in and have not come out
        self._made: set[str] = set()  # the rules that have made a chunk
        self._edits: list[tuple[Rule, list[Chunk]]] = []  # what became of the latest chunk
        self._treatment: object = None  # of the latest chunk, in short
        self._is_steady = False  # the chunk before it was treated alike

    def start(self, selection: Mapping[str, Options]) -> None:
        """Set the rules for a reply. Those that know what the client has already seen keep their state."""
        self.flush(failed=True, only_choices=True)
        self._shared = {name: rule for name, rule in self._shared.items() if rule.outlives_attempt}
        self._taken = {name: count for name, count in self._taken.items() if name in self._shared}
        self._made &= self._shared.keys()
        selected = [(RULES[name], options) for name, options in selection.items()]
        for kind, options in selected:
            if not kind.per_choice and kind.name not in self._shared:
                self._shared[kind.name] = kind(self._stream, options)
        # The envelope settles which choice a chunk belongs to, so it runs before a chain is picked.
        self._envelope = self._shared.get("envelope")
        self._selected = [(kind, options) for kind, options in selected if kind.name != "envelope"]
        self._chains, self._finishes, self._treatment = {}, {}, None
        self._stream.all_finished, self._stream.usage = False, None

    def feed(self, chunk: Chunk) -> None:
        if usage := chunk.body.get("usage"):
            self._stream.usage = as_object(usage)
        for key in _MAY_CHANGE:
            if (value := chunk.body.get(key)) and value != self._envelope_seen.get(key):
                chunk.changed_envelope_keys += (
                    (key,) if key != "model" or key in self._envelope_seen else ()
                )
                self._envelope_seen[key] = value
        for observer in self._observers:
            observer.decoded(chunk)
        self._edits = []
        result = self._envelope.feed(chunk) if self._envelope else [chunk]
        if self._envelope and result != [chunk]:
            self._account(self._envelope, chunk, result)
        for each in result:
            self._push(each, 0)
        treatment = chunk.index, [(rule, len(result)) for rule, result in self._edits]
        self._is_steady, self._treatment = treatment == self._treatment, treatment

    def judge(self, ending: Ending) -> Ending:
        for rule in self._shared.values():
            verdict = rule.judge(ending)
            if (
                verdict is End.DONE
                and ending is not End.DONE
                and self._chains.keys() - self._finishes.keys() - {-1}
            ):
                self._made.add(rule.name)  # it has called an unfinished answer whole
            ending = verdict
        return ending

    def flush(self, failed: bool, only_choices: bool = False) -> None:
        for position in range(len(self._selected)):
            for index, chain in tuple(self._chains.items()):
                if not chain[position].retired and (chain[position].per_choice or not only_choices):
                    self._flush(
                        chain[position],
                        position,
                        None if failed else self._finishes.get(index, "stop"),
                    )

    def repairs(self) -> Counter[str]:
        """For each rule, how many chunks did not come out as they went in."""
        names = sorted(self._made | self._taken.keys(), key=list(RULES).index)
        counts = ((name, max(self._taken.get(name, 0), int(name in self._made))) for name in names)
        return Counter({name: count for name, count in counts if count})

    def triggers(self, chunk: Chunk) -> list[re.Pattern[str]] | None:
        """`chunk` has just been fed. Another like it is treated alike, unless one of these is found in its text."""
        edits = dict(self._edits)
        if (
            not self._is_steady
            or self._chains.keys() - {-1} != {0}
            or any(len(made) != 1 for made in edits.values())
        ):
            return None
        patterns = []
        for rule in self._first_chain():
            if not rule.retired:
                patterns.append(rule.trigger(chunk))
            elif rule in edits:
                return None
            (chunk,) = edits.get(rule, [chunk])
        return (
            None
            if ALWAYS in patterns
            else [pattern for pattern in patterns if pattern is not NEVER]
        )

    def catch_up(self, chunk: Chunk) -> None:
        """Tell the rules of text that has already been sent. The chunk stands for `weight` like the latest one."""
        for rule, _ in self._edits:
            self._taken[rule.name] += chunk.weight
        for rule in self._first_chain():
            if not rule.retired:
                (chunk,) = rule.feed(chunk)
        self.answer.add(chunk)

    def _first_chain(self) -> list[Rule]:
        return [self._envelope, *self._chains[0]] if self._envelope else self._chains[0]

    def _push(self, chunk: Chunk, position: int) -> None:
        chain = self._chains.get(chunk.index) or self._new_chain(chunk.index)
        finish = standard_reason(chunk.finish) if chunk.finish else None
        if finish:
            self._finishes[chunk.index] = finish
        ends_choice = finish and not chunk.has_payload
        for rule in chain[position:] if position else chain:
            position += 1
            if rule.retired:
                continue
            if ends_choice and rule.per_choice:
                self._flush(rule, position - 1, finish)
            result = rule.feed(chunk)
            if len(result) != 1 or result[0] is not chunk:
                self._account(rule, chunk, result)
                for each in result:
                    self._push(each, position)
                return
        self.answer.add(chunk)
        self._emit(
            with_client_names(chunk, names) if (names := self._stream.request.sent_names) else chunk
        )

    def _flush(self, rule: Rule, position: int, finish: str | None) -> None:
        rule.retired = True
        if released := rule.flush(finish):
            self._account(rule, None, released)
            for chunk in released:
                self._push(chunk, position + 1)

    def _account(self, rule: Rule, fed: Chunk | None, result: list[Chunk]) -> None:
        for observer in self._observers:
            observer.changed(rule.name, fed, result)
        self._edits.append((rule, result))
        taken = self._taken.get(rule.name, 0) + (fed is not None)
        for chunk in result:
            if chunk.made_by is None:
                chunk.made_by = rule.name
                self._made.add(rule.name)
            else:
                taken -= 1
        self._taken[rule.name] = taken

    def _new_chain(self, index: int) -> list[Rule]:
        if index >= max(MAX_CHOICES, self._stream.request.choices):
            raise Failure(f"the upstream sent a choice with index {index}", "bad_choice_index")
        chain = [
            self._shared.get(kind.name) or kind(self._stream, options)
            for kind, options in self._selected
        ]
        for rule in chain:
            rule.retired |= (
                rule.per_choice and index < 0
            )  # chunks without a choice are none of their business
        self._chains[index] = chain
        return chain
