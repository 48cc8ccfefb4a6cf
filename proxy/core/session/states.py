"""The states of a session, and the moves between them."""

import enum


class SessionState(enum.Enum):
    NEW = enum.auto()
    ASKING = enum.auto()  # a call is out, and its status has not come
    BUFFERING = enum.auto()  # the reply is read whole: an error, a lookup, or a prompt
    REPAIRING = enum.auto()  # the reply passes the rules
    SCREENING = enum.auto()  # the reply will be passed on, unless its start calls for another try
    PASSING = enum.auto()  # the reply goes to the client as it is
    PACING = enum.auto()  # the reply is over, and pieces of a large delta still wait their turn
    ENDING = enum.auto()  # all has been sent but the end, which goes over the whole answer
    DONE = enum.auto()


class IllegalMove(RuntimeError):
    """A bug: an input or a move that the present state does not allow."""


READING = (
    SessionState.BUFFERING,
    SessionState.REPAIRING,
    SessionState.SCREENING,
    SessionState.PASSING,
)
AWAITING_UPSTREAM = (SessionState.ASKING, *READING)
AFTER_THE_REPLY = (SessionState.PACING, SessionState.ENDING)
OPEN = (*AWAITING_UPSTREAM, *AFTER_THE_REPLY)

# A reply that is over leads to another attempt, or to the rest of the answer.
_FROM_A_REPLY = (SessionState.ASKING, SessionState.PACING)

# Beside these, every state but the last may move to DONE, since a client can leave at any time.
_MOVES = {
    SessionState.NEW: (SessionState.ASKING,),
    SessionState.ASKING: (*READING, *_FROM_A_REPLY),
    SessionState.BUFFERING: _FROM_A_REPLY,
    SessionState.REPAIRING: _FROM_A_REPLY,
    SessionState.SCREENING: (SessionState.PASSING, *_FROM_A_REPLY),
    SessionState.PASSING: (),
    SessionState.PACING: (SessionState.ENDING,),
    SessionState.ENDING: (),
}


def check_move(before: SessionState, after: SessionState) -> None:
    if before is SessionState.DONE or after not in (*_MOVES[before], SessionState.DONE):
        raise IllegalMove(f"from {before.name} to {after.name}")
