"""Links the rows of a log in which each request repeats the chat so far, so that no turn counts twice.

A row continues another if its history ends with the other's reply. It then adds only its later turns.
"""

from collections import defaultdict, deque
from dataclasses import dataclass
from hashlib import blake2b
from operator import itemgetter

from sopo.core.files import encode
from sopo.data.userfiles.chats.row import LoggedRow


@dataclass(slots=True)
class Link:
    """A row's place in its conversation."""

    conversation: str
    turns: int  # how many of its turns have an answer
    replies: list[int]  # the turn of each of its replies
    repeated: int = 0  # how many of its first turns belong to other rows
    unseen: int = 0  # how many turns came before its first, where the log keeps only the latest
    earlier: "Link | None" = None  # the row that it continues

    @property
    def count(self) -> int:
        """The number of replies that this row adds."""
        return sum(turn > self.repeated for turn in self.replies)

    @property
    def left_out(self) -> int:
        """The number of answered turns that neither this row nor another checks."""
        return len(set(range(self.repeated + 1, self.turns + 1)) - set(self.replies))


@dataclass(slots=True)
class _Row:
    link: Link
    history: list[bytes]  # a hash of the chat up to the end of each earlier turn
    tail: bytes  # a hash of the answers just before its own, or nothing if that is too weak a sign
    is_request: bool  # whether its history was surely logged before
    waiting: bytes  # for a row that ends in a call, a hash of the chat up to its question


class History:
    """Takes every row of a log, in any order, and then links them. It keeps hashes, and no text."""

    def __init__(self) -> None:
        self._rows: list[_Row] = []
        self._endings: dict[bytes, deque[Link]] = defaultdict(deque)  # the rows that none continues yet
        self._continued: dict[bytes, Link] = {}
        self._answered: set[bytes] = set()  # the chats up to a question that some row answers
        self._single_turns: dict[str, list[tuple[str, Link]]] = defaultdict(list)  # each with its start

    def add(self, row: LoggedRow, name: str, conversation: str | None) -> Link:
        """Notes a row, whose id is `name`. The link is complete once `link_rows` has run."""
        scope = _hash(b"", conversation or "")
        asked = scope
        history: list[bytes] = []
        for turn in row.turns:
            asked = _hash(history[-1] if history else scope, turn.question or "")
            if turn.answers:
                history.append(_hash(asked, turn.choices[0]))
        answers = [turn.choices[0] for turn in row.turns if turn.answers]
        link = Link(conversation or name, len(answers), [reply.turn for reply in row.replies()])
        if conversation and len(row.turns) == 1:  # a session's traces may each hold one turn
            self._single_turns[conversation].append((row.start, link))

        last, waiting, tail = row.turns[-1], b"", b""
        is_request = bool(conversation) or not row.is_transcript
        if last.answers:
            self._answered.add(asked)
            history.pop()
            answers.pop()
            endings = {_hash(asked, choice) for choice in last.choices}
            for choice in last.choices if is_request else ():
                endings |= {_hash(scope, choice), _hash(scope, *answers[-1:], choice)}
            if is_request and answers and _hash(scope, *answers[-2:]) not in endings:
                tail = _hash(scope, *answers[-2:])
        elif last.has_calls or not row.is_transcript:
            endings = set()
            waiting = asked if last.has_calls else b""
        else:  # a transcript that ends with the user's words
            endings = {history.pop()} if history else set()
        for ending in endings:
            self._endings[ending].append(link)
        self._rows.append(_Row(link, history, tail, is_request, waiting))
        return link

    def link_rows(self) -> None:
        for session in self._single_turns.values():
            if all(start for start, _ in session):  # tracers export the newest first
                session.sort(key=itemgetter(0))
            for earlier, (_, link) in enumerate(session):
                link.unseen = earlier
        for row in self._rows:
            if row.waiting in self._answered:  # a later request holds this one's call and its answer
                row.link.replies, row.link.turns = [], 0
            else:
                self._find_earlier(row)
        settled: set[int] = set()
        for row in self._rows:
            _inherit(row.link, settled)

    def _find_earlier(self, row: _Row) -> None:
        """Looks for a row with this one's whole history, its last answers, or else most of its history."""
        keys = list(enumerate(row.history, 1))[::-1]
        keys.insert(1, (len(row.history), row.tail))
        for turns, key in keys:
            # Two chats may open alike, so a row is continued once, unless an answer was surely asked again.
            if self._endings.get(key):
                self._continued[key] = self._endings[key].popleft()
            elif not (row.is_request and key in self._continued):
                continue
            row.link.earlier, row.link.repeated = self._continued[key], turns
            return


def _inherit(link: Link, settled: set[int]) -> None:
    """Passes the conversation's name and its count of turns down the chain of rows that leads to `link`."""
    chain = []
    while id(link) not in settled:
        settled.add(id(link))
        if link.earlier is None:
            break
        chain.append((link, link.earlier))
        link = link.earlier
    for later, earlier in reversed(chain):
        later.conversation = earlier.conversation
        later.unseen = max(0, earlier.unseen + earlier.turns - later.repeated)


def _hash(start: bytes, *texts: str) -> bytes:
    digest = blake2b(start, digest_size=12)
    for text in texts:
        digest.update(encode(text.strip()) + b"\0")
    return digest.digest()
