import pytest
from huggingface_hub import constants

from sopo import InputError
from sopo.models.card import read_card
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
