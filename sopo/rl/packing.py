"""Lays episodes out as training rows, and packs rows as prefix trees, in which shared tokens occur once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sopo.rl.trajectory import Group, Turn


@dataclass(frozen=True)
class TrainingRow:
    """One sequence of tokens, of which some carry loss."""

    ids: list[int]
    trained: list[int]  # The positions in `ids` of the tokens that carry loss.
    advantage: float | list[float] = 0.0  # There is one for the row, or one for each trained token.
    sampler_logprobs: list[float] = field(default_factory=list)  # There is one for each trained token.
    # Verdicts are not fed back, so they are not in `ids`. Each is one of `choices`, and is the target at a
    # trained position.
    choices: tuple[int, ...] = ()
    verdicts: list[int] = field(default_factory=list)
    rescue: float = 0.0  # If this is not 0, the row is a revision that is learnt with this weight.
    # For an encoder: the length of the opening that other rows may share. Its tokens also see what follows
    # them, so the opening is shared whole or not at all.
    opening: int | None = None

    @property
    def labels(self) -> list[int]:
        return self.verdicts or [self.ids[position] for position in self.trained]


def training_rows(group: Group) -> list[TrainingRow]:
    """Returns a row for each episode, and then one for each revision that has a rescue weight."""
    episodes, rescues = [], []
    for trajectory in group.trajectories:
        advantage_by_token: list[float] = []
        for turn in trajectory.turns:
            if turn.advantage is not None:
                advantage_by_token += [turn.advantage] * len(turn.ids)
            if turn.rescue:
                # The revision takes the place of the first answer, with no hint before it.
                as_first_turn = replace(trajectory.turns[0], ids=turn.ids, logprobs=[])
                row = lay_out(group.prompt_ids, [as_first_turn], group.choices)
                rescues.append(replace(row, rescue=turn.rescue))
        row = lay_out(group.prompt_ids, trajectory.turns, group.choices)
        episodes.append(replace(row, advantage=advantage_by_token or trajectory.advantage))
    return episodes + rescues


def lay_out(prompt_ids: list[int], turns: Iterable[Turn], choices: tuple[int, ...] = ()) -> TrainingRow:
    """Joins a prompt and its turns into one row, in which only the student's own tokens are trained."""
    row = TrainingRow(list(prompt_ids), [], choices=choices)
    for turn in turns:
        places = turn.places or range(len(turn.lead_ids), len(turn.shown_ids))
        row.trained.extend(len(row.ids) + place for place in places)
        row.ids.extend(turn.shown_ids)
        row.sampler_logprobs.extend(turn.logprobs)
        if choices:
            row.verdicts.extend(turn.ids)
    if choices:
        row.ids.append(choices[0])  # This holds the place of the last verdict. A last token is never read.
    return row


def tagged_row(ids: Sequence[int], labels: Mapping[int, int], shares_opening: bool = False) -> TrainingRow:
    """Returns a tagger's row. The label of a token is laid out as a verdict that follows the token."""
    return TrainingRow(
        [*ids, 0],
        [index + 1 for index in labels],
        verdicts=[int(label) for label in labels.values()],
        opening=min(labels) if shares_opening else 0,
    )


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """Returns the number of leading ids that two sequences share."""
    for index, (ours, theirs) in enumerate(zip(first, second, strict=False)):
        if ours != theirs:
            return index
    return min(len(first), len(second))


@dataclass
class Pack:
    """The rows of one forward pass. Each adds a branch: the tokens that the row before it does not share."""

    rows: list[TrainingRow] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)  # For each of `ids`, its position in its row.
    paths: list[list[int]] = field(default_factory=list)  # For each row, where its inputs lie in `ids`.
    branch_sizes: list[int] = field(default_factory=list)

    def shared(self, row: TrainingRow) -> int:
        """Returns how many of a row's inputs the pack's last row has already."""
        if not self.rows:
            return 0
        # A row's last token is only ever a target, so it is no input.
        common = common_prefix(self.rows[-1].ids[:-1], row.ids[:-1])
        if row.opening is None:
            return common
        return row.opening if common >= row.opening and row.opening == self.rows[-1].opening else 0

    def cost(self, row: TrainingRow) -> int:
        """Returns the number of tokens that a row would add."""
        return len(row.ids) - 1 - self.shared(row)

    def add(self, row: TrainingRow) -> None:
        shared = self.shared(row)
        branch = row.ids[shared:-1]
        inherited = self.paths[-1][:shared] if shared else []
        self.paths.append([*inherited, *range(len(self.ids), len(self.ids) + len(branch))])
        self.rows.append(row)
        self.branch_sizes.append(len(branch))
        self.positions.extend(range(shared, shared + len(branch)))
        self.ids.extend(branch)


def pack_of(rows: Iterable[TrainingRow]) -> Pack:
    """Packs rows in sorted order, which puts each next to the one with which it shares most."""
    pack = Pack()
    for row in sorted(rows, key=lambda row: row.ids):
        pack.add(row)
    return pack


def plan_packs(groups: Sequence[Sequence[TrainingRow]], budget: int, ranks: int = 1) -> list[list[Pack]]:
    """Returns each rank's packs. A group stays in one pack unless it exceeds `budget` tokens."""
    pieces = [piece for rows in groups for piece in _split(rows, budget)]
    shares: list[list[Pack]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for piece in sorted(pieces, key=lambda piece: -len(piece.ids)):
        lightest = loads.index(min(loads))
        shares[lightest].append(piece)
        loads[lightest] += len(piece.ids)
    return [_combine(share, budget) for share in shares]


def _split(rows: Sequence[TrainingRow], budget: int) -> list[Pack]:
    """Divides one group's rows into packs that fit the budget."""
    # Without this extra room, rows whose prompt alone fills the budget would share nothing.
    budget = max(budget, max(len(row.ids) for row in rows) * 5 // 4)
    pieces = [Pack()]
    for row in sorted(rows, key=lambda row: row.ids):
        cost = pieces[-1].cost(row)
        if cost and len(pieces[-1].ids) + cost > budget:
            pieces.append(Pack())
        pieces[-1].add(row)
    return pieces


def _combine(pieces: list[Pack], budget: int) -> list[Pack]:
    """Joins small packs, putting each into the first bin that has room for it."""
    bins: list[list[TrainingRow]] = []
    sizes: list[int] = []
    for piece in pieces:
        for index, size in enumerate(sizes):
            if size + len(piece.ids) <= budget:
                bins[index] += piece.rows
                sizes[index] += len(piece.ids)
                break
        else:
            bins.append(list(piece.rows))
            sizes.append(len(piece.ids))
    return [pack_of(rows) for rows in bins]
