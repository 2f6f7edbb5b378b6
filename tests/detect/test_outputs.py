import pytest

from tests.support.examples import row, save


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_rerun_keeps_a_link_and_private_permissions(detect, tmp_path, name):
    (tmp_path / "store").mkdir()
    target, link = tmp_path / "store" / name, tmp_path / name
    link.symlink_to(target)
    assert detect(save(tmp_path / "logs.jsonl", [row("first"), row("second")]), "--out", link)[0] == 0
    target.chmod(0o600)
    assert detect(save(tmp_path / "logs.jsonl", [row("first"), row("third")]), "--out", link)[0] == 0
    assert (link.is_symlink(), "third" in target.read_text(), target.stat().st_mode & 0o777) == (
        True,
        True,
        0o600,
    )


def test_a_report_replaces_only_a_page_of_ours(detect, tmp_path):
    words = [save(tmp_path / "logs.jsonl", [row()]), "--report", tmp_path / "index.html"]
    assert [detect(*words)[0] for _ in range(2)] == [0, 0]
    (tmp_path / "index.html").write_text("<title>My site</title>")
    assert (detect(*words)[0], (tmp_path / "index.html").read_text()) == (2, "<title>My site</title>")


def test_a_public_address_needs_a_key(sopo, monkeypatch):
    monkeypatch.delenv("SOPO_API_KEY", raising=False)
    monkeypatch.setattr("sopo.cli.checking.serve._bind", lambda *_: pytest.fail("it began to listen"))
    code, _, errors = sopo("serve", "--model", "word-overlap", "--host", "0.0.0.0")
    assert (code, "SOPO_API_KEY" in errors) == (2, True)
