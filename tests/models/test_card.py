import pytest
from huggingface_hub import constants

from sopo import InputError
from sopo.core.files import write_record
from sopo.eval.trained_on import read_sources, write_sources
from sopo.models.card import ModelCard, is_english_only, read_card
from sopo.models.identity import identities
from tests.support.endpoint import Endpoint, Handler


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub that answers each question about a file with its `status`."""

    def answer(handler):
        handler.send_response(server.status)
        handler.send_header("X-Error-Code", "EntryNotFound" if server.status == 404 else "")
        handler.send_header("X-Repo-Commit", "a" * 40)
        handler.end_headers()

    monkeypatch.setattr(Handler, "do_HEAD", answer, raising=False)
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client's back-off
    with Endpoint() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": tmp_path,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        yield server


@pytest.mark.parametrize("status", [401, 403, 500])
def test_a_hub_that_fails_does_not_mean_that_there_is_no_card(hub, status):
    hub.status = status
    with pytest.raises(InputError, match=f"sopo.json failed: .*{status}"):
        read_card("team/tagger", from_hub=True)


def test_a_404_means_that_there_is_no_card_and_is_remembered(hub):
    for hub.status in (404, 403):
        assert read_card("team/tagger", from_hub=True) is None


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The folder of a hub model of which an offline cache holds only the config."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    model = tmp_path / "models--team--tagger"
    snapshot = model / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    (model / "refs").mkdir()
    (model / "refs/main").write_text(snapshot.name)
    return snapshot


def test_files_that_no_release_fetched_are_not_needed_offline(cached):
    assert identities("team/tagger", from_hub=True)[0].weights == [cached.name]
    assert not is_english_only("team/tagger")
    assert read_sources("team/tagger", from_hub=True) == set()
    write_record(cached / "sopo.json", {"prompt": "", "thinking": False, "max_tokens": 8})
    assert read_sources("team/tagger", from_hub=True) == set()
    (cached / "README.md").write_text("---\nlanguage: en\n---\n")
    assert is_english_only("team/tagger")


def test_a_model_that_may_have_a_record_of_its_sources_needs_it_offline(cached):
    ModelCard(prompt="", thinking=False, max_tokens=8).write(cached)
    with pytest.raises(InputError, match=r"trained_on\.json failed"):
        read_sources("team/tagger", from_hub=True)
    write_sources(cached, ["one"])
    assert read_sources("team/tagger", from_hub=True) == {"one"}
