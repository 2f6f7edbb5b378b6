"""Puts a timestamp into its day, week or month, for `--by COLUMN:day`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Literal, get_args

from sopo.core.errors import InputError

Period = Literal["day", "week", "month"]

_NAME_FORMATS: dict[Period, str] = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# What a number may count, as its epoch and the seconds in its unit.
_COUNTS = [
    (_UNIX_EPOCH, Decimal(1)),
    (_UNIX_EPOCH, Decimal("1e-3")),
    (_UNIX_EPOCH, Decimal("1e-6")),
    (_UNIX_EPOCH, Decimal("1e-9")),
    (_SPREADSHEET_EPOCH, Decimal(24 * 60 * 60)),
]
# At most one of those puts a number within these years, so a number's size tells its unit.
_YEARS_OF_A_NUMBER = range(1990, 2100)

_NUMBER = re.compile(r"\d{1,19}(\.\d*)?(e\+?\d\d?)?", re.IGNORECASE)
_COMPACT_DATE = re.compile(r"\d{8}")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.-](\d{1,2})[/.-](\d{1,2})")
_ONE_DIGIT_HOUR = re.compile(r" (?=\d:)")
_SPACE_BEFORE_ZONE = re.compile(r" (?=[+-]\d)")
_YEAR_LAST = re.compile(r"\d{1,2}[/.-]\d{1,2}[/.-]\d{2}")


class UnreadableTime(InputError):
    """A value that should be a timestamp is none. It stops the command, since the row itself is sound."""


def split_period(by: str) -> tuple[str, Period | None]:
    """Splits `created_at:day` into its column and its period. A plain column has no period."""
    column, _, suffix = by.rpartition(":")
    for period in get_args(Period):
        if column and suffix == period:
            return column, period
    return by, None


def period_name(value: object, period: Period, place: str) -> str:
    """Names the period that holds a timestamp: 2024-02-29, 2024-W09 or 2024-02. The names sort by time."""
    text = str(value).strip()
    if _YEAR_LAST.match(text):
        raise UnreadableTime(
            f"{place}: the date {text!r:.40} is ambiguous, because such dates begin with the day in some "
            "countries and with the month in others. Write the year first, as in 2024-02-29."
        )
    day = _read_day(text)
    if day is None:
        raise UnreadableTime(
            f"{place}: {text!r:.40} is not a timestamp, so it has no {period}. "
            "Give an ISO date such as 2024-02-29T13:00:00Z, or a Unix time."
        )
    return day.strftime(_NAME_FORMATS[period])


def first_day(name: str, period: Period) -> str | None:
    """Returns the ISO date on which a named period begins, or None if the name is no period's."""
    suffix = {"day": "", "week": "-1", "month": "-01"}[period]
    try:
        return date.fromisoformat(name + suffix).isoformat()
    except ValueError:
        return None


def _read_day(text: str) -> date | None:
    """Returns a timestamp's day in UTC. A time without a zone is taken as it is written."""
    is_count = _NUMBER.fullmatch(text) and not _COMPACT_DATE.fullmatch(text)
    try:
        moment = _from_count(Decimal(text)) if is_count else _from_text(text)
        if moment and moment.tzinfo:
            moment = moment.astimezone(UTC)
    except (ValueError, OverflowError):
        return None
    return moment.date() if moment else None


def _from_count(number: Decimal) -> datetime | None:
    for epoch, unit_seconds in _COUNTS:
        with suppress(OverflowError):
            moment = epoch + timedelta(seconds=int(number * unit_seconds))
            if moment.year in _YEARS_OF_A_NUMBER:
                return moment
    return None


def _from_text(text: str) -> datetime:
    """Reads ISO 8601, also with slashes or a closing `UTC`, and the dates of HTTP and mail."""
    iso = _YEAR_FIRST.sub(lambda parts: f"{parts[1]}-{parts[2]:0>2}-{parts[3]:0>2}", text)
    iso = _ONE_DIGIT_HOUR.sub(" 0", iso)
    iso = _SPACE_BEFORE_ZONE.sub("", iso)
    try:
        return datetime.fromisoformat(iso.removesuffix(" UTC"))
    except ValueError:
        return parsedate_to_datetime(text)
