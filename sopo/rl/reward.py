"""Turns answers into scores, scores into rewards, and rewards into advantages.

`grade` does this for a group that has been played. docs/method.md gives the formulas.

A hint earns nothing by itself. It changes the student's next answer, and so the episode's reward. That can
break the tie in a group whose first answers are all wrong, from which GRPO would learn nothing.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from sopo.config import RewardConfig
from sopo.core.answer import parse_answer
from sopo.core.detection import Detection
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.locate import Matching, locate_by
from sopo.core.spans import Counts, count_characters
from sopo.core.verdicts import flagged_spans, gold_verdicts, judged_spans
from sopo.rl.hooks import Attempt, Credit, Rewards, call_advantage, call_reward, load_function
from sopo.rl.trajectory import Group, Trajectory, Turn

CENTRE = 0.5
ADDITIVE_UNIT = 100  # The additive reward is counted in hundreds of characters.
TIE_TOLERANCE = 1e-9  # Equal fractions can differ by rounding, which normalising would magnify.


def grade(group: Group, config: RewardConfig, running_f1: float) -> Group:
    """Returns a group of detection episodes with their rewards and advantages."""
    rewarded = with_rewards(group, config, running_f1)
    factor = 1.0 if group.example.spans else config.clean_weight  # Only CAPO weights faithful examples.
    return with_credit(rewarded, config, factor)


# A turn's score is the F1 of its characters against the gold ones. It decides whether the episode goes on.


def count_turn(example: Example, turn: Turn) -> tuple[Counts, str | None]:
    """Returns an answer's hit, predicted and gold characters, and the error if it does not parse."""
    if turn.spans is not None:
        return count_characters(turn.spans, example.spans), None
    answer = parse_answer(turn.text)
    return quote_counts(example, answer.quotes or ()), answer.error


def is_solved(example: Example, turn: Turn, score: float, success_f1: float) -> bool:
    """Tells whether a turn is good enough to end its episode."""
    if score >= success_f1:
        return True
    if turn.spans is None:
        return False
    # A verdict flags a whole sentence, so the right verdicts may score low and still be the best possible.
    sentences = judged_spans(example.response)
    return turn.spans == flagged_spans(sentences, gold_verdicts(example, sentences))


def turn_score(example: Example, quotes: Iterable[str], matching: Matching = Matching.NEAR) -> float:
    return quote_counts(example, quotes, matching).f1


def detection_score(example: Example, found: Detection) -> float:
    return _counts(example, [(span.start, span.end) for span in found.spans], found.unlocated).f1


def quote_counts(example: Example, quotes: Iterable[str], matching: Matching = Matching.NEAR) -> Counts:
    located = locate_by(example.response, quotes, matching)
    return _counts(example, located.spans, located.unlocated)


def _counts(example: Example, spans: Iterable[tuple[int, int]], unlocated: Iterable[str]) -> Counts:
    """Counts characters. A quote that is found nowhere counts as predicted characters that hit nothing."""
    junk = sum(max(len(quote), 1) for quote in unlocated)
    return count_characters(spans, example.spans) + Counts(predicted=junk)


# A turn's reward is its score, unless `reward.function` names another function.


def additive_reward(attempt: Attempt) -> float:
    """Returns 2 h - F p, for h hit and p predicted characters, and the running micro F1 F.

    The policy that maximises the sum of this over all rows also maximises their micro F1.
    """
    # An answer that does not parse must not be a safe way to say nothing.
    predicted = attempt.predicted if attempt.parsed else len(attempt.example.response)
    return (2 * attempt.hit - attempt.running_f1 * predicted) / ADDITIVE_UNIT


# To ship another reward, add it here, and add its name to SHIPPED_REWARDS in config/sections.py.
REWARDS: dict[str, Callable[[Attempt], float]] = {"additive": additive_reward}


def with_rewards(group: Group, config: RewardConfig, running_f1: float) -> Group:
    """Returns the group with a reward on each turn. Under `f1`, the score is the reward already."""
    if config.function == "f1":
        return group
    function = REWARDS.get(config.function) or load_function(config.function)

    def rewarded(turn: Turn, number: int) -> Turn:
        assert turn.counts
        attempt = Attempt(
            example=group.example,
            text=turn.text,
            turn=number,
            parsed=turn.error is None,
            f1=turn.score,
            hit=turn.counts.hit,
            predicted=turn.counts.predicted,
            gold=turn.counts.gold,
            running_f1=running_f1,
        )
        return replace(turn, reward=call_reward(config.function, function, attempt))

    trajectories = []
    for trajectory in group.trajectories:
        turns = [rewarded(turn, number) for number, turn in enumerate(trajectory.turns, 1)]
        trajectories.append(replace(trajectory, turns=turns))
    return replace(group, trajectories=trajectories)


# The paper gives an episode one advantage, which applies to the student's tokens in all its turns.


def with_credit(group: Group, config: RewardConfig, factor: float = 1.0) -> Group:
    """Returns the group with its advantages, and any rescue weights, each multiplied by `factor`."""
    _check_range(group, config)
    graded = replace(group, trajectories=with_advantages(group.trajectories, config, factor))
    if config.advantage_name == "paper" and not config.rescue:
        return graded  # The paper's method ends here.
    return _with_turn_credit(graded, config, factor)


def with_advantages(
    trajectories: Sequence[Trajectory], config: RewardConfig, factor: float = 1.0
) -> list[Trajectory]:
    """Returns one group's episodes with the paper's rewards and advantages.

    `factor` multiplies the advantages after normalisation, since normalising would cancel it.
    """
    rewards = [episode_reward(each, config) for each in trajectories]
    shaped = [shape(r, len(each.turns), config) for r, each in zip(rewards, trajectories, strict=True)]
    weights = [each.trained_tokens for each in trajectories] if config.weight_by_tokens else None
    standard_scores = normalise(shaped, weights)
    graded = []
    for index, trajectory in enumerate(trajectories):
        late_scale = turn_scale(len(trajectory.turns), config) if config.scaling == "after" else 1.0
        advantage = standard_scores[index] * late_scale * factor
        graded.append(
            replace(trajectory, reward=rewards[index], shaped_reward=shaped[index], advantage=advantage)
        )
    return graded


def episode_reward(trajectory: Trajectory, config: RewardConfig) -> float:
    """Returns the mean reward of an episode's turns, or that of its last turn.

    An answer that does not parse makes it 0, unless a reward function has given that turn a reward.
    """
    turns = trajectory.turns
    if any(turn.error and turn.reward is None for turn in turns):
        return 0.0
    if config.turns == "last":
        return turns[-1].earned
    return math.fsum(turn.earned for turn in turns) / len(turns)


def turn_scale(turns: int, config: RewardConfig) -> float:
    """Returns the factor that shrinks a reward for each hint. By default it applies only above one half."""
    return max(1 - config.turn_penalty * (turns - 1), config.min_scale)


def shape(reward: float, turns: int, config: RewardConfig) -> float:
    """Applies the turn-count factor to an episode's reward, in the way that `reward.scaling` chooses."""
    if config.scaling == "plain":
        return reward * turn_scale(turns, config)
    centred = reward - CENTRE
    if config.scaling == "centred" and centred > 0:  # Scaling a negative value would reward more turns.
        return centred * turn_scale(turns, config)
    return centred


def normalise(values: Sequence[float], weights: Sequence[int] | None = None) -> list[float]:
    """Returns each value's distance from the mean in standard deviations, or all zeros for a tie.

    It uses the sample's standard deviation, or with `weights` the weighted population's.
    """
    if max(values) - min(values) <= TIE_TOLERANCE:
        return [0.0] * len(values)
    pairs = list(zip(values, weights or [1] * len(values), strict=True))
    total = sum(weight for _, weight in pairs)
    mean = math.fsum(value * weight for value, weight in pairs) / total
    squares = math.fsum((value - mean) ** 2 * weight for value, weight in pairs)
    std = math.sqrt(squares / (total if weights else total - 1))
    return [(value - mean) / std for value in values]


# Beyond the paper, a turn may have an advantage of its own, and a revision may be learnt as a first answer.


def _with_turn_credit(group: Group, config: RewardConfig, factor: float) -> Group:
    """Returns the group with each turn's rescue weight, and its own advantage if the config asks for one."""
    rewards = [[turn.earned for turn in trajectory.turns] for trajectory in group.trajectories]
    rescues = rescue_weights(rewards, config.rescue)
    credits = _credit_for_each_turn(rewards, group.example, config)
    credited = []
    for index, trajectory in enumerate(group.trajectories):
        own_credits = credits[index] if credits else None
        credited.append(_write_on_turns(trajectory, own_credits, rescues[index], factor))
    return replace(group, trajectories=credited)


def credit_by_turn(rewards: Rewards, discount: float) -> list[list[float]]:
    """Returns each turn's discounted return, less the mean return of the group's turns of that number."""
    returns = []
    for episode in rewards:
        returns.append([_discounted_sum(episode[turn:], discount) for turn in range(len(episode))])
    means = []
    for turn in range(max(len(episode) for episode in returns)):
        means.append(fmean(episode[turn] for episode in returns if turn < len(episode)))
    return [[value - means[turn] for turn, value in enumerate(episode)] for episode in returns]


def _discounted_sum(rewards: Sequence[float], discount: float) -> float:
    return math.fsum(reward * discount**delay for delay, reward in enumerate(rewards))


def rescue_weights(rewards: Rewards, weight: float) -> list[list[float]]:
    """Returns for each turn `weight` times its gain over the group's mean first turn. A first turn gets 0."""
    first = fmean(episode[0] for episode in rewards)
    return [[0.0] + [weight * (reward - first) for reward in episode[1:]] for episode in rewards]


def _credit_for_each_turn(
    rewards: Rewards, example: Example, config: RewardConfig
) -> list[list[Credit]] | None:
    """Returns a Credit for each turn of each episode, or None under the paper's one advantage an episode."""
    if config.advantage_name == "paper":
        return None
    if config.advantage_name == "turn":
        return [[Credit(value) for value in each] for each in credit_by_turn(rewards, config.discount)]
    return call_advantage(config.advantage_name, rewards, example)


def _write_on_turns(
    trajectory: Trajectory, credits: list[Credit] | None, rescues: list[float], factor: float
) -> Trajectory:
    """Writes the advantages and rescue weights on an episode's turns."""
    turns = []
    for number, turn in enumerate(trajectory.turns):
        advantage, rescue = None, rescues[number]
        if credits:
            advantage = factor * _without_rounding(credits[number].advantage)
            rescue += credits[number].rescue
        if turn.error:
            rescue = 0.0
        turns.append(replace(turn, advantage=advantage, rescue=factor * _without_rounding(rescue)))
    if turns[0].advantage is None:
        return replace(trajectory, turns=turns)
    return replace(trajectory, turns=turns, advantage=turns[0].advantage)


def _without_rounding(value: float) -> float:
    """Returns 0 for a value that is only rounding error.

    Adam rescales gradients, so even a tiny advantage would cause a full-sized update.
    """
    return value if abs(value) > TIE_TOLERANCE else 0.0


def _check_range(group: Group, config: RewardConfig) -> None:
    """Refuses rewards outside 0 to 1 where the scaling by turn count would rank the episodes wrongly."""
    is_scaled = config.advantage_name == "paper" and config.scaling in ("centred", "plain")
    if not is_scaled or all(len(trajectory.turns) == 1 for trajectory in group.trajectories):
        return
    for turn in group.turns:
        if not -TIE_TOLERANCE <= turn.earned <= 1 + TIE_TOLERANCE:
            raise SopoError(
                f"id {group.example.id}: a turn's reward is {turn.earned:g}, but reward.scaling "
                f"{config.scaling} needs rewards from 0 to 1. Rescale them, or set reward.scaling to "
                "after or none, which rank episodes alike at any scale"
            )
