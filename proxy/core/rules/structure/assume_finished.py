from proxy.core.model.failure import End, Ending
from proxy.core.rules.base import Rule, RuleExample


class AssumeFinished(Rule):
    """Counts a clean end of the body as `stop`, for servers that send no end marker.

    Symptom: Every answer is whole, yet ends in the error "the upstream's stream ended before the
    answer was finished".

    A broken connection or half an event is still an error.

    Can be wrong: Ollama and OVAI end the body cleanly when they fail. With this rule, such half
    answers look whole.
    """

    name = "assume_finished"
    default = False
    per_choice = False
    reads_text = False
    example = RuleExample(["No", "on"], finish=None)

    def judge(self, ending: Ending) -> Ending:
        if ending is End.CLOSED:
            return End.DONE
        return ending
