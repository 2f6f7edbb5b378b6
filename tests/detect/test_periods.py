import json
from datetime import UTC, datetime

import pytest

from sopo.detect.rates.periods import UnreadableTime, date_orders, first_day, period_name, split_period
from tests.detect.test_command import logs
from tests.support.examples import save

LAST_MOMENTS_OF_FEBRUARY = [
    "2024-02-29",
    "2024-02-29T23:59:59.999999999Z",
    "2024-03-01T08:59:59+09:00",
    "2024-02-29 18:59:59 -0500",
    "2024-02-29 23:59:59.5 +0000 UTC",
    "2024-02-29 23:59:59,999",
    "2024/2/29 9:05",
    "Thu, 29 Feb 2024 23:59:59 GMT",
    "29/02/2024",
    "2/29/24 23:59",
    "29.02.2024, 23:59:59",
    "Mar 1, 2024 12:59:59 AM +01:00",
    "2/29/2024, 6:59:59\u202fPM GMT-05:00",
    "29-Feb-24",
    "29 February 2024",
    "29 Feb 2024 18:59:59 EST",
    "February 29, 2024 at 11:59 pm",
    "Feb 29, 2024 @ 23:59:59.999",
    "29/Feb/2024:23:59:59 +0000",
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


@pytest.mark.parametrize(
    "value",
    ["2024-02-29T19:00:00-05:00", "2/29/2024 7:00 PM -0500", 1709251200000, 1709251200000000000, 45352],
)
def test_the_next_day_begins_at_midnight_in_utc(value):
    assert period_name(value, "day", "row 1") == "2024-03-01"


def test_a_week_at_new_year_has_one_name_and_begins_on_monday():
    assert {period_name(day, "week", "row 1") for day in ("2024-12-30", "2025-01-05")} == {"2025-W01"}
    assert (first_day("2025-W01", "week"), first_day("2025-01", "month")) == ("2024-12-30", "2025-01-01")


@pytest.mark.parametrize(
    "value",
    [
        "01/02/2024",
        "25/02/24",
        "30/02/2024",
        "25/02/2024 soon",
        "yesterday",
        "2024-13-01",
        0,
        202402291200,
        "1e99",
        True,
        [1],
    ],
)
def test_what_is_ambiguous_or_no_timestamp_is_refused_with_its_place(value):
    with pytest.raises(UnreadableTime, match="row 7"):
        period_name(value, "day", "row 7")


@pytest.mark.parametrize(
    ("column", "day"),
    [
        (["01/02/2024", None, "25/02/2024 10:00", "31/31/2024"], "2024-02-01"),
        (["01/02/2024", "02/25/2024"], "2024-01-02"),
        (["1/2/24 9:05", "1/13/24 9:05"], "2024-01-02"),
        (["01/02/24", "25/02/24"], "2024-02-01"),
        (["01.02.2024"], "2024-02-01"),
        (["01.02.2024", "02.25.2024"], "2024-01-02"),
        (["02/02/2024", "01/02/2024"], "2024-02-02"),
    ],
)
def test_a_short_date_is_read_in_the_order_that_its_column_shows(column, day):
    assert period_name(column[0], "day", "row 1", date_orders(column)) == day


@pytest.mark.parametrize("others", [["02/02/2024", "03/02/2024"], ["25/02/2024", "02/25/2024"]])
def test_a_column_that_shows_no_order_or_two_is_not_guessed(others):
    with pytest.raises(UnreadableTime, match="2024-01-02 or 2024-02-01"):
        period_name("01/02/2024", "day", "row 1", date_orders(["01/02/2024", *others]))


@pytest.mark.parametrize("column", [["24/02/01", "24/02/25"], ["31/12/24", "31/01/25"]])
def test_a_short_year_that_could_stand_at_either_end_is_not_guessed(column):
    with pytest.raises(UnreadableTime):
        period_name(column[0], "day", "row 1", date_orders(column))


def test_only_a_known_period_is_split_from_a_column():
    columns = ["at:week", "at", "team:name", "day"]
    assert list(map(split_period, columns)) == [("at", "week"), *((name, None) for name in columns[1:])]


def write_parquet(folder, rows):
    import pyarrow.parquet

    in_utc = [row | {"at": row["at"] and row["at"].replace(tzinfo=UTC)} for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(in_utc), folder / "logs.parquet")
    return folder / "logs.parquet"


def write_xlsx(folder, rows):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["context", "answer", "at"])
    for row in rows:
        book.active.append([row["contexts"][0], row["answer"], row["at"]])
    book.save(folder / "logs.xlsx")
    return folder / "logs.xlsx"


@pytest.mark.parametrize("write", [write_parquet, write_xlsx])
def test_the_summary_lists_the_periods_of_a_date_column_in_order(detect, tmp_path, write):
    times = [datetime(2024, 10, 1), datetime(2024, 9, 30, 23, 59), None, datetime(2023, 12, 31, 12)]
    source = write(tmp_path, [row | {"at": times[n % 4]} for n, row in enumerate(logs(8))])
    code, output, _ = detect(source, "--by", "at:month", "--by", "at:week", "--out", tmp_path / "o", "--json")
    months, weeks = json.loads(output)["by"].values()
    assert (code, months["period"], list(weeks["values"])) == (0, "month", ["2023-W52", "2024-W40", "(none)"])
    assert [(name, each["start"], each["rate"]) for name, each in months["values"].items()] == [
        ("2023-12", "2023-12-01", 0),
        ("2024-09", "2024-09-01", 0),
        ("2024-10", "2024-10-01", 1),
        ("(none)", None, 0),
    ]
    assert months["values"]["2024-10"]["interval"] == pytest.approx([0.3424, 1], abs=1e-4)


def test_an_ambiguous_date_stops_the_command_before_any_request(detect, endpoint, tmp_path):
    rows = [row | {"at": at} for row, at in zip(logs(2), ["2024-01-02", "01/02/2024"], strict=True)]
    code, _, errors = detect(save(tmp_path / "logs.jsonl", rows), "--by", "at:day")
    assert (code, "logs.jsonl, line 2" in errors, endpoint.requests) == (2, True, [])


@pytest.mark.parametrize(
    ("later", "month"), [("25/02/2024 9:05", "2024-02"), ("1/25/2024 9:05 PM", "2024-01")]
)
def test_a_date_in_another_file_settles_which_number_is_the_month(detect, tmp_path, later, month):
    for name, at in [("a.csv", "01/02/2024 10:00"), ("b.csv", later)]:
        (tmp_path / name).write_text(f"context,response,at\nIt is red.,It is red.,{at}\n")
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    code, output, _ = detect(*files, "--by", "at:month", "--out", tmp_path / "out.jsonl", "--json")
    assert (code, list(json.loads(output)["by"]["at:month"]["values"])) == (0, [month])
