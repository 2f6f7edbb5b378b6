import pytest

from sopo.detect.rates.periods import UnreadableTime, first_day, period_name, split_period

LAST_MOMENTS_OF_FEBRUARY = [
    "2024-02-29",
    "2024-02-29T23:59:59.999999999Z",
    "2024-03-01T08:59:59+09:00",
    "2024-02-29 18:59:59 -0500",
    "2024-02-29 23:59:59.5 +0000 UTC",
    "2024-02-29 23:59:59,999",
    "2024/2/29 9:05",
    "Thu, 29 Feb 2024 23:59:59 GMT",
    20240229,
    1709251199,
    1709251199.999,
    "1709251199999",
    1709251199999999,
    1709251199999999999,
    45351.99,
]


@pytest.mark.parametrize("value", LAST_MOMENTS_OF_FEBRUARY)
def test_a_timestamp_falls_in_its_day_week_and_month_in_utc(value):
    names = [period_name(value, period, "row 1") for period in ("day", "week", "month")]
    assert names == ["2024-02-29", "2024-W09", "2024-02"]


@pytest.mark.parametrize("value", ["2024-02-29T19:00:00-05:00", 1709251200000, 1709251200000000000, 45352])
def test_the_next_day_begins_at_midnight_in_utc(value):
    assert period_name(value, "day", "row 1") == "2024-03-01"


def test_a_week_at_new_year_has_one_name_and_begins_on_monday():
    assert {period_name(day, "week", "row 1") for day in ("2024-12-30", "2025-01-05")} == {"2025-W01"}
    assert (first_day("2025-W01", "week"), first_day("2025-01", "month")) == ("2024-12-30", "2025-01-01")


@pytest.mark.parametrize(
    "value", ["01/02/2024", "1.2.24 10:00", "yesterday", "2024-13-01", 0, 202402291200, "1e99", True, [1]]
)
def test_what_is_ambiguous_or_no_timestamp_is_refused_with_its_place(value):
    with pytest.raises(UnreadableTime, match="row 7"):
        period_name(value, "day", "row 7")


def test_only_a_known_period_is_split_from_a_column():
    columns = ["at:week", "at", "team:name", "day"]
    assert list(map(split_period, columns)) == [("at", "week"), *((name, None) for name in columns[1:])]
