import gzip
import subprocess
from collections import Counter

import pytest

from sopo import InputError, load_examples
from sopo.data import ragtruth
from sopo.data.sources import load_dataset
from tests.support.examples import save

SOURCES = [
    {"source_id": "1", "task_type": "QA", "source_info": {"question": "When?", "passages": "In May.\n"}},
    {"source_id": "2", "task_type": "Summary", "source_info": "A story."},
    {"source_id": "3", "task_type": "Data2txt", "source_info": {"name": "Inn", "wifi": None}},
]
LABEL = {"start": 3, "end": 7, "text": "June", "implicit_true": True}
RESPONSES = [
    {"id": n, "source_id": n, "split": "test", "response": "In June.", "labels": [LABEL]} for n in "123"
]


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "source_info.jsonl", SOURCES)
    save(tmp_path / "response.jsonl", RESPONSES)
    return tmp_path


@pytest.fixture
def site(folder, endpoint, monkeypatch):
    def blob_id(name):
        return subprocess.check_output(["git", "hash-object", folder / name], text=True).strip()

    endpoint.answer = lambda path: (folder / path.rpartition("/")[2]).read_bytes()
    monkeypatch.setattr(ragtruth, "URL", endpoint.url)
    monkeypatch.setattr(ragtruth, "BLOB_IDS", {name: blob_id(name) for name in ragtruth.BLOB_IDS})
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    return endpoint


def test_all_three_tasks_are_read(folder):
    assert [(e.task, e.question, e.context, e.quotes) for e in load_examples(f"ragtruth:{folder}")] == [
        ("QA", "When?", "In May.", ["June"]),
        ("Summary", None, "A story.", ["June"]),
        ("Data2txt", None, '{"name": "Inn", "wifi": null}', ["June"]),
    ]


def test_gzipped_files_give_the_same_rows_and_hashes(folder):
    plain = load_dataset(f"ragtruth:{folder}")
    for path in list(folder.iterdir()):
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert load_dataset(f"ragtruth:{folder}") == plain
    assert plain.provenance["implicit_true_counted"] is True


def test_a_response_without_its_source_is_an_error(folder):
    save(folder / "source_info.jsonl", SOURCES[:2])
    with pytest.raises(InputError, match="line 3: source 3 is not in"):
        load_examples(f"ragtruth:{folder}")


def test_faulty_training_rows_and_test_sources_are_skipped_and_listed(folder):
    good = RESPONSES[1] | {"split": "train"}
    rows = [RESPONSES[0], good, good | {"id": "4", "labels": [LABEL | {"end": 70}]}]
    rows += [good | {"id": "5", "source_id": "1"}, good | {"id": "6", "source_id": "9"}]
    save(folder / "response.jsonl", rows)
    dataset = load_dataset(f"ragtruth:{folder}")
    assert [example.id for example in dataset.train] == ["2"]
    label, tested, unknown = dataset.provenance["skipped_training_rows"]
    assert "line 3" in label and "line 4: source 1 is in the test split" in tested and "line 5" in unknown


def test_a_download_is_cached_and_a_damaged_copy_is_fetched_again(site, folder):
    assert load_examples("ragtruth") == load_examples("ragtruth") == load_examples(f"ragtruth:{folder}")
    assert len(site.requests) == 2
    next(folder.glob("cache/**/response.jsonl")).write_text("damaged")
    assert len(load_examples("ragtruth")) == 3
    assert len(site.requests) == 3


@pytest.mark.parametrize(("reply", "cause"), [(b"tampered", "has blob id"), (404, "use ragtruth:FOLDER")])
def test_a_wrong_or_failed_download_is_refused_and_not_kept(site, folder, reply, cause):
    site.script = [reply]
    with pytest.raises(InputError, match=cause):
        load_examples("ragtruth")
    assert not list(folder.glob("cache/**/*.jsonl"))


def test_the_real_test_split_is_whole(real_data):
    examples = load_examples(f"ragtruth:{real_data / 'ragtruth'}")
    assert Counter(example.task for example in examples) == {"QA": 900, "Summary": 900, "Data2txt": 900}
    assert sum(bool(example.spans) for example in examples) == 943
    assert sum(len(example.spans) for example in examples) == 1533
