"""Runs chunks through the rules, and owns what each rule would otherwise have to remember.

That is: one instance of a per-choice rule for each choice, held text released ahead of the finish, a verdict on how
the stream ended, and the count of repairs, which follows from chunk identity alone.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from proxy.core.chunk import Chunk
from proxy.core.failure import Ending, Failure
from proxy.core.rules import RULES
from proxy.core.rules.base import Options, Rule
from proxy.core.stream import MAX_CHOICES, Stream

Observer = Callable[[str, Chunk | None, list[Chunk]], None]  # a rule's name, what went in, and what came out


class Pipeline:
    def __init__(self, stream: Stream, emit: Callable[[Chunk], None], observer: Observer | None = None) -> None:
        self._stream = stream
        self._emit = emit
        self._observer = observer
        self._selected: list[tuple[type[Rule], Options]] = []
        self._shared: dict[str, Rule] = {}
        self._envelope: Rule | None = None
        self._chains: dict[int, list[Rule]] = {}  # by choice index; all have the same rules at the same positions

    def start(self, selection: Mapping[str, Options]) -> None:
        """Set the rules for a reply. Those that know what the client has already seen keep their state."""
        self._shared = {name: rule for name, rule in self._shared.items() if rule.outlives_attempt}
        self._selected = [(kind, selection[name]) for name, kind in RULES.items() if name in selection]
        for kind, options in self._selected:
            if not kind.per_choice and kind.name not in self._shared:
                self._shared[kind.name] = kind(self._stream, options)
        # The envelope settles which choice a chunk belongs to, so it runs before a chain is picked.
        self._envelope = self._shared.get("envelope")
        self._selected = [(kind, options) for kind, options in self._selected if kind.name != "envelope"]
        self._chains = {}
        self._stream.all_finished, self._stream.usage = False, None

    def feed(self, chunk: Chunk) -> None:
        if self._envelope is None:
            self._push(chunk, 0)
            return
        result = self._envelope.feed(chunk)
        if len(result) != 1 or result[0] is not chunk:
            self._account(self._envelope, chunk, result)
        for each in result:
            self._push(each, 0)

    def judge(self, ending: Ending) -> Ending:
        for rule in self._shared.values():
            ending = rule.judge(ending)
        return ending

    def flush(self, failed: bool) -> None:
        for position in range(len(self._selected)):
            for rule in dict.fromkeys(chain[position] for chain in list(self._chains.values())):
                self._flush(rule, position, None if failed else "stop")

    def text_readers(self, index: int) -> list[Rule] | None:
        """The rules that must still see a choice's text; None if one of them needs whole chunks."""
        readers = [rule for rule in self._chains[index] if rule.reads_text and not rule.retired]
        return None if any(type(rule).skim is Rule.skim for rule in readers) else readers

    def repairs(self) -> Counter[str]:
        counts = Counter(dict.fromkeys(RULES, 0))  # in the rules' order
        for rule in self._rules():
            counts[rule.name] += rule.repairs
        return +counts

    def _push(self, chunk: Chunk, position: int) -> None:
        chain = self._chains.get(chunk.index) or self._new_chain(chunk.index)
        ends_choice = chunk.finish and not chunk.has_payload
        for rule in chain[position:] if position else chain:
            position += 1
            if rule.retired:
                continue
            if ends_choice and rule.per_choice:
                self._flush(rule, position - 1, str(chunk.finish))
            result = rule.feed(chunk)
            if len(result) != 1 or result[0] is not chunk:
                self._account(rule, chunk, result)
                for each in result:
                    self._push(each, position)
                return
        self._emit(chunk)

    def _flush(self, rule: Rule, position: int, finish: str | None) -> None:
        if released := rule.flush(finish):
            self._account(rule, None, released)
            for chunk in released:
                self._push(chunk, position + 1)

    def _account(self, rule: Rule, fed: Chunk | None, result: list[Chunk]) -> None:
        if self._observer:
            self._observer(rule.name, fed, result)
        rule.chunks_taken += fed is not None
        for chunk in result:
            if chunk.made_by is None:
                chunk.made_by = rule.name
                rule.made_chunks = True
            else:
                rule.chunks_taken -= 1

    def _new_chain(self, index: int) -> list[Rule]:
        if index >= max(MAX_CHOICES, self._stream.request.choices):
            raise Failure(f"the upstream sent a choice with index {index}", "bad_choice_index")
        chain = [self._shared.get(kind.name) or kind(self._stream, options) for kind, options in self._selected]
        for rule in chain:
            rule.retired |= rule.per_choice and index < 0  # chunks without a choice are none of their business
        self._chains[index] = chain
        return chain

    def _rules(self) -> Iterator[Rule]:
        yield from self._shared.values()
        yield from (rule for chain in self._chains.values() for rule in chain if rule.per_choice)
