"""Lays sequences out as prefix trees, so that a token which several share is computed once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sopo.rl.trajectory import Group, Turn


@dataclass(frozen=True)
class TrainingRow:
    ids: list[int]
    trained: list[int]  # positions in `ids` of the tokens that carry loss
    advantage: float | list[float] = 0.0  # for the row, or for each trained token
    sampler_logprobs: list[float] = field(default_factory=list)  # one for each trained token
    # A verdict is a leaf: one of `choices`, which could stand at its position but is not in `ids`.
    choices: tuple[int, ...] = ()
    verdicts: list[int] = field(default_factory=list)
    rescue: float = 0.0  # if not 0, the row is no sample but a rescued answer, with this weight
    # An encoder's tokens see what follows them, so it shares this opening whole, or nothing.
    opening: int | None = None

    @property
    def labels(self) -> list[int]:
        return self.verdicts or [self.ids[position] for position in self.trained]


def tagged_row(ids: Sequence[int], labels: Mapping[int, bool], shares_opening: bool = False) -> TrainingRow:
    """A tagger's label of a token is laid out as a verdict that follows the token."""
    return TrainingRow(
        [*ids, 0],
        [index + 1 for index in labels],
        verdicts=list(map(int, labels.values())),
        opening=min(labels) if shares_opening else 0,
    )


def lay_out(prompt_ids: list[int], turns: Iterable[Turn], choices: tuple[int, ...] = ()) -> TrainingRow:
    row = TrainingRow(list(prompt_ids), [], choices=choices)
    for turn in turns:
        places = turn.places or range(len(turn.lead_ids), len(turn.shown_ids))
        row.trained.extend(len(row.ids) + place for place in places)
        row.ids.extend(turn.shown_ids)
        row.sampler_logprobs.extend(turn.logprobs)
        row.verdicts.extend(turn.ids if choices else [])
    row.ids.extend(choices[:1])  # stands for the last verdict, since a row's last token is no input
    return row


def training_rows(group: Group) -> list[TrainingRow]:
    """One for each trajectory, and then one for each rescued answer."""
    rows, rescued = [], []
    for trajectory in group.trajectories:
        turns = trajectory.turns
        by_token = [turn.advantage for turn in turns if turn.advantage is not None for _ in turn.ids]
        row = lay_out(group.prompt_ids, turns, group.choices)
        rows.append(replace(row, advantage=by_token or trajectory.advantage))
        for turn in turns:
            if turn.rescue:
                as_first = replace(turns[0], ids=turn.ids, logprobs=[])
                rescued.append(
                    replace(lay_out(group.prompt_ids, [as_first], group.choices), rescue=turn.rescue)
                )
    return rows + rescued


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


@dataclass
class Pack:
    """One forward pass. Each row adds a branch: its tokens after those shared with the row before."""

    rows: list[TrainingRow] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)  # where each row's inputs lie in `ids`
    branch_sizes: list[int] = field(default_factory=list)

    def shared(self, row: TrainingRow) -> int:
        # A row's last token is only ever a target, so it is no input.
        common = common_prefix(self.rows[-1].ids[:-1], row.ids[:-1]) if self.rows else 0
        return common if row.opening is None else row.opening * (common >= row.opening)

    def cost(self, row: TrainingRow) -> int:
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
    """Sorting puts each row next to the one with which it shares most."""
    pack = Pack()
    for row in sorted(rows, key=lambda row: row.ids):
        pack.add(row)
    return pack


def plan_packs(groups: Sequence[Sequence[TrainingRow]], budget: int, ranks: int = 1) -> list[list[Pack]]:
    """Each rank's packs. A group stays in one pack unless it exceeds `budget` tokens."""
    pieces = sorted((p for rows in groups for p in _split(rows, budget)), key=lambda piece: -len(piece.ids))
    shares: list[list[Pack]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for piece in pieces:
        lightest = loads.index(min(loads))
        shares[lightest].append(piece)
        loads[lightest] += len(piece.ids)
    return [_combine(share, budget) for share in shares]


def _split(rows: Sequence[TrainingRow], budget: int) -> list[Pack]:
    # Without this room, rows whose prompt alone fills the budget would share nothing.
    budget = max(budget, max(len(row.ids) for row in rows) * 5 // 4)
    pieces: list[Pack] = []
    for row in sorted(rows, key=lambda row: row.ids):
        if not pieces or ((cost := pieces[-1].cost(row)) and len(pieces[-1].ids) + cost > budget):
            pieces.append(Pack())
        pieces[-1].add(row)
    return pieces


def _combine(pieces: list[Pack], budget: int) -> list[Pack]:
    bins: list[list[Pack]] = []
    sizes: list[int] = []
    for piece in pieces:
        index = next((i for i, size in enumerate(sizes) if size + len(piece.ids) <= budget), len(bins))
        if index == len(bins):
            bins.append([])
            sizes.append(0)
        bins[index].append(piece)
        sizes[index] += len(piece.ids)
    return [pack_of(row for piece in pieces for row in piece.rows) for pieces in bins]
