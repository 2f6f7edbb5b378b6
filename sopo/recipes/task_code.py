"""Tells whether the way in which a user's task scores its answers has changed."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType

from sopo.core.seeds import digest
from sopo.rl.scored_task import ScoredTask


def scoring_digest(task: ScoredTask) -> str:
    """Hashes the code of `task.score`, and the functions and numbers that it reaches in its own module."""
    pending = [inspect.unwrap(getattr(task.score, "__func__", task.score))]
    functions: list[FunctionType] = []
    numbers: dict[str, float] = {}
    while pending:
        function = pending.pop()
        if not isinstance(function, FunctionType) or function in functions:
            continue
        functions.append(function)
        for name, value in _named_values(function, task):
            if isinstance(value, int | float):
                numbers[name] = value
            elif getattr(value, "__module__", None) == function.__module__ and callable(value):
                pending.append(inspect.unwrap(value))
    # A number that scoring itself changes, such as a count of calls, is no part of the reward.
    counters = {name for function in functions for name in _assigned_names(function.__code__)}
    constants = sorted((name, value) for name, value in numbers.items() if name not in counters)
    return digest([[_source(function) for function in functions], constants])


def _named_values(function: FunctionType, task: ScoredTask) -> Iterator[tuple[str, object]]:
    """Yields what the names in a function stand for, among the task's attributes and the module's globals."""
    for code in _with_nested(function.__code__):
        for name in code.co_names:
            yield name, inspect.getattr_static(task, name, function.__globals__.get(name))


def _assigned_names(outer: CodeType) -> Iterator[str]:
    for code in _with_nested(outer):
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("STORE_ATTR", "STORE_GLOBAL"):
                yield instruction.argval


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _source(function: FunctionType) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # It was typed at Python's prompt.
        steps = (step for code in _with_nested(function.__code__) for step in dis.get_instructions(code))
        return repr(
            [(step.opname, step.argval) for step in steps if isinstance(step.argval, str | int | float)]
        )
