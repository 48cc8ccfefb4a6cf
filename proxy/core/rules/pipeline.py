"""Runs chunks through the rules, and does the bookkeeping that each rule would otherwise repeat.

Each choice has a chain of rules: its own instances of the per-choice rules, among the rules that
all choices share. The pipeline flushes each instance once, keeps the usage so far, and asks the
rules how the stream ended. It also counts their repairs, for which chunk identity is enough: a rule
that leaves a chunk alone returns that same object.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from proxy.core.mends.tool_names import with_client_names
from proxy.core.model.answer import Answer
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.stream_state import MAX_CHOICES, StreamState
from proxy.core.rules import RULES
from proxy.core.rules.base import ALWAYS, NEVER, Options, Rule
from proxy.core.rules.structure.envelope import Envelope
from proxy.core.rules.structure.finish_reason import standard_reason
from proxy.core.rules.tidying import TidyingLedger
from proxy.core.text.jsonio import Json, as_object

_CHANGEABLE_ENVELOPE_KEYS = ("model", "system_fingerprint", "service_tier")
_NO_CHOICE = -1  # the index of a chunk that has no choice

# These two are made for every chunk, so they are plain tuples, which are the cheapest.
# A rule, and what it returned in place of the chunk that it was fed.
_Edit: TypeAlias = tuple[Rule, list[Chunk]]
# A chunk's choice index, and for each edit the rule and the number of chunks that it returned.
_Treatment: TypeAlias = tuple[int, list[tuple[Rule, int]]]


class RuleObserver:
    """Is told what the rules do with each chunk."""

    # It is told nothing unless it sets this, which turns the fast path off.
    needs_chunks = False

    def decoded(self, chunk: Chunk) -> None:
        """A chunk of the upstream's enters the rules."""

    def changed(self, rule: str, fed: Chunk | None, result: list[Chunk]) -> None:
        """A rule held, dropped, made or released chunks."""


class Pipeline:
    """The rules of one client's stream. Each chunk that has passed them all goes to `emit`."""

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

        # Every chain has the selected rules at the same positions. The envelope rule is in no
        # chain: it settles which choice a chunk belongs to, so it runs before one is picked.
        self._selected: list[tuple[type[Rule], Options]] = []
        self._chains: dict[int, list[Rule]] = {}  # by choice index
        self._shared: dict[str, Rule] = {}  # by name
        self._envelope_rule: Rule | None = None

        self._latest_envelope: Json = {}
        self._finishes: dict[int, str] = {}  # by choice index

        # For the count of repairs.
        self._withheld: dict[str, int] = {}  # by rule: chunks that went in and have not come out
        self._makers: set[str] = set()  # the rules that have made a chunk
        self.ledger = TidyingLedger()

        # For the fast path: what became of the latest chunk.
        self._edits: list[_Edit] = []
        self._treatment: _Treatment | None = None
        self._is_steady = False  # the chunk before it was treated alike

    def start(self, selection: Mapping[str, Options]) -> None:
        """Set the rules for a reply. Those that know what the client has seen keep their state."""
        self._end_attempt()
        self._selected = []
        for name, options in selection.items():
            rule_class = RULES[name]
            if not rule_class.per_choice and name not in self._shared:
                self._shared[name] = rule_class(self._stream, options)
            if rule_class is not Envelope:
                self._selected.append((rule_class, options))
        self._envelope_rule = self._shared.get(Envelope.name)

    def feed(self, chunk: Chunk) -> None:
        usage = chunk.body.get("usage")
        if usage:
            self._stream.usage = as_object(usage)
        for key in _CHANGEABLE_ENVELOPE_KEYS:
            value = chunk.body.get(key)
            if value and value != self._latest_envelope.get(key):
                self._note_envelope_change(chunk, key)
        for observer in self._observers:
            observer.decoded(chunk)

        self._edits = []
        if self._envelope_rule is None:
            self._push(chunk, 0)
        else:
            result = self._envelope_rule.feed(chunk)
            if result != [chunk]:
                self._record_edit(self._envelope_rule, chunk, result)
            for each in result:
                self._push(each, 0)

        treatment = (chunk.index, [(rule, len(result)) for rule, result in self._edits])
        self._is_steady = treatment == self._treatment
        self._treatment = treatment

    def judge(self, ending: Ending) -> Ending:
        """Ask the shared rules in turn how the reply really ended."""
        for rule in self._shared.values():
            verdict = rule.judge(ending)
            declares_done = verdict is End.DONE and ending is not End.DONE
            if declares_done and self._choices() - self._finishes.keys():
                # Calling an unfinished answer whole is a repair, though it changes no chunk.
                self._makers.add(rule.name)
            ending = verdict
        return ending

    def flush(self, failed: bool, only_choices: bool = False) -> None:
        """Release what the rules hold. With `only_choices`, the shared rules are left alone."""
        # Position by position, so that a shared rule has been fed by every chain before its flush.
        for position in range(len(self._selected)):
            # Released chunks may open new chains, hence the copy.
            for index, chain in tuple(self._chains.items()):
                rule = chain[position]
                if rule.retired or (only_choices and not rule.per_choice):
                    continue
                finish = None if failed else self._finishes.get(index, "stop")
                self._flush_rule(rule, position, finish)

    def repairs(self) -> Counter[str]:
        """For each rule, how many chunks did not come out as they went in."""
        repairs: Counter[str] = Counter()
        for name in RULES:
            count = self._withheld.get(name, 0)
            if count > 0:
                repairs[name] = count
            elif name in self._makers:
                repairs[name] = 1
        return repairs

    def triggers(self, chunk: Chunk) -> list[re.Pattern[str]] | None:
        """The patterns whose presence in its text keeps a chunk like this one off the fast path.

        `chunk` has just been fed. Returns None if no chunk like it may skip the rules.
        """
        if not self._is_steady or self._choices() != {0}:
            return None
        results = dict(self._edits)
        if any(len(result) != 1 for result in results.values()):
            return None

        patterns = []
        for rule in self._rules_of_first_choice():
            if not rule.retired:
                patterns.append(rule.trigger(chunk))
            elif rule in results:
                return None  # it has edited this chunk, but will not edit the next
            if rule in results:
                chunk = results[rule][0]
        if ALWAYS in patterns:
            return None
        return [pattern for pattern in dict.fromkeys(patterns) if pattern is not NEVER]

    def catch_up(self, chunk: Chunk) -> None:
        """Feed the rules text that the fast path has already sent.

        The chunk stands for `chunk.weight` chunks, each treated like the latest one that was fed.
        """
        for rule, _ in self._edits:
            self._withheld[rule.name] += chunk.weight
        for rule in self._rules_of_first_choice():
            if not rule.retired:
                (chunk,) = rule.feed(chunk)
        self.answer.add(chunk)

    def _end_attempt(self) -> None:
        """Forget the previous reply, except for the rules that outlive it."""
        self.flush(failed=True, only_choices=True)
        kept = {name: rule for name, rule in self._shared.items() if rule.outlives_attempt}
        self._shared = kept
        self._withheld = {name: count for name, count in self._withheld.items() if name in kept}
        self._makers.intersection_update(kept)
        self._chains = {}
        self._finishes = {}
        self._treatment = None
        self._stream.all_finished = False
        self._stream.usage = None

    def _note_envelope_change(self, chunk: Chunk, key: str) -> None:
        """Mark a new value, so that a rule which drops this chunk does not lose it."""
        is_first_model = key == "model" and key not in self._latest_envelope
        if not is_first_model:
            chunk.changed_envelope_keys += (key,)
        self._latest_envelope[key] = chunk.body[key]

    def _choices(self) -> set[int]:
        """The indexes of the choices seen so far."""
        return self._chains.keys() - {_NO_CHOICE}

    def _rules_of_first_choice(self) -> list[Rule]:
        if self._envelope_rule is None:
            return self._chains[0]
        return [self._envelope_rule, *self._chains[0]]

    def _new_chain(self, index: int) -> list[Rule]:
        if index >= max(MAX_CHOICES, self._stream.request.choice_count):
            raise Failure(f"the upstream sent a choice with index {index}", "bad_choice_index")
        chain = []
        for rule_class, options in self._selected:
            rule = self._shared.get(rule_class.name)
            if rule is None:
                rule = rule_class(self._stream, options)
            if rule.per_choice and index == _NO_CHOICE:
                rule.retired = True
            chain.append(rule)
        self._chains[index] = chain
        return chain

    def _push(self, chunk: Chunk, position: int) -> None:
        """Run a chunk through its chain from `position` on, and emit what comes out."""
        rules = self._chains.get(chunk.index)
        if not rules:
            rules = self._new_chain(chunk.index)
        if position:
            rules = rules[position:]

        finish = None
        if chunk.finish:
            finish = standard_reason(chunk.finish)
        if finish:
            self._finishes[chunk.index] = finish
        ends_choice = finish and not chunk.has_payload

        for rule in rules:
            if not rule.retired:
                if ends_choice and rule.per_choice:
                    self._flush_rule(rule, position, finish)
                result = rule.feed(chunk)
                if len(result) != 1 or result[0] is not chunk:
                    self._record_edit(rule, chunk, result)
                    for each in result:
                        self._push(each, position + 1)
                    return
            position += 1

        self.answer.add(chunk)
        sent_names = self._stream.request.sent_names
        if sent_names:
            chunk = with_client_names(chunk, sent_names)
        self._emit(chunk)

    def _flush_rule(self, rule: Rule, position: int, finish: str | None) -> None:
        rule.retired = True
        released = rule.flush(finish)
        if released:
            self._record_edit(rule, None, released)
            for chunk in released:
                self._push(chunk, position + 1)

    def _record_edit(self, rule: Rule, fed: Chunk | None, result: list[Chunk]) -> None:
        """`fed` is None for a flush."""
        for observer in self._observers:
            observer.changed(rule.name, fed, result)
        self._edits.append((rule, result))
        self.ledger.note_edit(rule, fed, result)

        withheld = self._withheld.get(rule.name, 0)
        if fed is not None:
            withheld += 1
        for chunk in result:
            if chunk.made_by is None:
                chunk.made_by = rule.name
                self._makers.add(rule.name)
            else:
                withheld -= 1  # it comes out as it went in
        self._withheld[rule.name] = withheld
