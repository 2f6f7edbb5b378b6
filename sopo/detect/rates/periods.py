"""Puts a timestamp into its day, week or month, for `--by COLUMN:day`."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Literal, get_args

from sopo.core.errors import InputError

Period = Literal["day", "week", "month"]
Order = Literal["day first", "month first", "year first"]  # of the numbers in a date such as 01/02/24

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
_SHORT_DATE = re.compile(r"(\d{1,2})([/.-]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?!\d)")
# These say by themselves which part is the day.
_PLAIN_DATES = [
    re.compile(r"(?P<year>\d{4})[/.-](?P<month>\d{1,2})[/.-](?P<day>\d{1,2})(?!\d)"),
    re.compile(r"(?P<day>\d{1,2})[ /-](?P<month>[A-Za-z]+)[ /-](?P<year>\d{4}|\d\d)(?!\d)"),
    re.compile(r"(?P<month>[A-Za-z]+) (?P<day>\d{1,2}),? (?P<year>\d{4})(?!\d)"),
]
_MONTHS = "January February March April May June July August September October November December"
# What may follow a date, as in `, 1:05:00 PM -0500`.
_TIME = re.compile(
    r"(?:,? at |[T:,@ ]+)(?P<hour>\d{1,2})(?P<minutes>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[AP]M)?"
    r" ?(?:UTC|GMT)?(?P<zone>Z|[+-]\d\d:?(?:\d\d)?)?(?: UTC)?",
    re.IGNORECASE,
)


class UnreadableTime(InputError):
    """A value that should be a timestamp is none. It stops the command, since the row itself is sound."""


def split_period(by: str) -> tuple[str, Period | None]:
    """Splits `created_at:day` into its column and its period. A plain column has no period."""
    column, _, suffix = by.rpartition(":")
    for period in get_args(Period):
        if column and suffix == period:
            return column, period
    return by, None


def date_orders(values: Iterable[object]) -> list[Order]:
    """Returns the orders in which a column's short dates can all be read. One 25/02/2024 settles it."""
    matches = (_SHORT_DATE.match(str(value).strip()) for value in values)
    texts = {match[0] for match in matches if match}
    dates = [readings for readings in map(_readings, texts) if readings]
    orders = [order for order in get_args(Order) if all(order in readings for readings in dates)]
    # 25/02/24 and 26/02/24 are two days of one year, and not one day of two years.
    years = {order: len({readings[order].year for readings in dates}) for order in orders}
    if years.get("year first", 0) > min(years.values(), default=0):
        orders.remove("year first")
    if "day first" in orders and all("." in text for text in texts):
        return ["day first"]  # Countries that write dots begin with the day.
    return orders


def period_name(value: object, period: Period, place: str, orders: Sequence[Order] = ()) -> str:
    """Names the period that holds a timestamp: 2024-02-29, 2024-W09 or 2024-02. The names sort by time.

    `orders` is what `date_orders` found for the value's column. Without any, the value is taken alone.
    """
    text = str(value).strip()
    readings = _readings(text)
    dates = {day for order, day in readings.items() if order in orders or not orders}
    if len(dates) > 1:
        choices = " or ".join(day.isoformat() for day in sorted(dates))
        raise UnreadableTime(
            f"{place}: the date {text!r:.40} could be {choices}, and the column's other dates do not "
            "settle which. Write the year first, as in 2024-02-29."
        )
    day = _read_day(text, short_date=dates.pop() if dates else None)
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


def _readings(text: str) -> dict[Order, date]:
    """Returns what the short date that begins a text means in each order, if that is a real date."""
    match = _SHORT_DATE.match(text)
    if not match:
        return {}
    first, _, second, third = match.groups()
    parts: dict[Order, tuple[str, str, str]] = {
        "day first": (third, second, first),
        "month first": (third, first, second),
    }
    if len(first) == len(second) == len(third):
        parts["year first"] = (first, second, third)
    readings = {}
    for order, (year, month, day) in parts.items():
        with suppress(ValueError):
            readings[order] = _date_of(year, month, day)
    return readings


def _date_of(year: str, month: str, day: str) -> date:
    """Makes a date of its written parts. The month may be an English name, whole or of three letters."""
    for number, name in enumerate(_MONTHS.split(), 1):
        if month.title() in (name, name[:3]):
            month = str(number)
    century = 2000 if len(year) == 2 else 0
    return date(century + int(year), int(month), int(day))


def _read_day(text: str, short_date: date | None) -> date | None:
    """Returns a timestamp's day in UTC. A time without a zone is taken as it is written.

    If the text begins with a short date, `short_date` is what that means.
    """
    is_count = _NUMBER.fullmatch(text) and not _COMPACT_DATE.fullmatch(text)
    try:
        moment = _from_count(Decimal(text)) if is_count else _from_text(text, short_date)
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


def _from_text(text: str, short_date: date | None) -> datetime:
    """Reads ISO 8601, the dates of spreadsheets and dashboards, and those of HTTP and mail."""
    if short_date:
        return _with_time(short_date, _SHORT_DATE.sub("", text, count=1))
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    for pattern in _PLAIN_DATES:
        if match := pattern.match(text):
            with suppress(ValueError):
                return _with_time(_date_of(**match.groupdict()), text[match.end() :])
    return parsedate_to_datetime(text)


def _with_time(day: date, text: str) -> datetime:
    """Joins a date and the text that followed it, which is a time or nothing."""
    match = _TIME.fullmatch(text or " 0:00")
    if not match:
        raise ValueError(f"{text!r} is not a time")
    hour = int(match["hour"])
    if match["half"]:
        hour %= 12
        if match["half"].upper() == "PM":
            hour += 12
    return datetime.fromisoformat(f"{day}T{hour:02}{match['minutes']}{match['zone'] or ''}")
