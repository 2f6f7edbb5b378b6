import json

import pytest

from sopo.core.records import in_words


def test_a_record_keeps_each_key_with_its_value():
    record = {
        "shop_name": "Mill Bakery",
        "hours": {"Monday": "7:0-14:30", "Sunday": "12:0-0:0"},
        "extras": {"OutdoorSeating": None, "WiFi": False, "parking": {"street": True}},
        "stock": {"items": [{"name": "rye", "tags": ["dark", "sour"]}, {"name": "bun", "tags": []}]},
    }
    assert in_words(json.dumps(record)).splitlines() == [
        "shop name: Mill Bakery.",
        "hours: Monday: 7:00-14:30, 7 AM to 2:30 PM; Sunday: 12:00-0:00, 12 PM to 12 AM.",
        "extras: Outdoor Seating: unknown; WiFi: no; parking: (street: yes).",
        "stock items: name: rye; tags: dark, sour.",
        "stock items: name: bun; tags: none.",
    ]


def test_numbers_keep_their_spelling():
    assert in_words('{"price": 4.50, "verses": "3:16-4:2"}') == "price: 4.50.\nverses: 3:16-4:2."


@pytest.mark.parametrize(
    "text", ["It is red.", "[1] It is red.", '{"cut": ', "{}", '["\\ud83d"]', "[" * 100_000], ids=len
)
def test_any_other_text_stays_as_it_is(text):
    assert in_words(text) == text


def test_a_late_time_of_day_is_given_on_both_clocks():
    assert in_words("Open from 9:00 until 17:00.") == "Open from 9:00 until 17:00 (5 PM)."
    for text in [
        "See John 14:23.",
        "It ended at 21:30:05.",
        "It ended at 13:30 pm.",
        "It ran at 13:00-14:00.",
    ]:
        assert in_words(text) == text
