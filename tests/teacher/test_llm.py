import asyncio
import threading
from dataclasses import replace

import pytest

from sopo import SopoError
from sopo.config import TeacherConfig
from sopo.config_files import load_config
from sopo.core.concurrency import gather
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec
from sopo.rl.trajectory import Feedback, Turn
from sopo.teacher.leaks import LeakGuard
from sopo.teacher.llm import ChatTeacher, teacher_prompt
from sopo.training.teachers import teacher_spec
from tests.support.endpoint import HANG, completion
from tests.support.examples import BRIDGE
from tests.support.runs import free_port

STYLES = ("socratic", "question-only", "analysis-only", "direct", "critique", "leak")


@pytest.fixture
def teacher(endpoint):
    def make(style="socratic", **settings):
        config = TeacherConfig(backend="openai", model="big", base_url=endpoint.url, **settings)
        return ChatTeacher(open_chat(teacher_spec(config)), teacher_prompt(style), config.max_failures)

    return make


def ask(teacher, example=BRIDGE):
    return asyncio.run(teacher.feedback(example, "my attempt", 1))


def test_each_style_shows_the_teacher_the_example_the_labels_and_the_attempt(teacher, endpoint):
    for style in STYLES:
        ask(teacher(style))
    assert len(set(endpoint.prompts)) == 6
    for prompt in endpoint.prompts:
        assert all(part in prompt for part in (BRIDGE.context, BRIDGE.response, '["1987"]', "my attempt"))


def test_a_users_own_prompt_file_is_used(teacher, endpoint, tmp_path):
    (tmp_path / "mine.txt").write_text("Coach {{ attempt }} on {{ response }}")
    ask(teacher(str(tmp_path / "mine.txt"), top_k=5))
    assert endpoint.prompts == [f"Coach my attempt on {BRIDGE.response}"]
    assert endpoint.requests[0]["top_k"] == 5


def test_the_papers_teacher_samples_as_in_the_release(endpoint):
    config = load_config("paper", {"teacher.base_url": endpoint.url}).teacher
    ask(ChatTeacher(open_chat(teacher_spec(config)), teacher_prompt(config.style), config.max_failures))
    assert {"temperature": 0.7, "top_k": 5, "top_p": 1, "max_tokens": 4096}.items() <= endpoint.requests[
        0
    ].items()


def test_a_model_that_refuses_top_p_beside_a_temperature_keeps_the_temperature(teacher, endpoint):
    endpoint.script = [(400, {"error": {"message": "`temperature` and `top_p` cannot both be specified"}})]
    ask(teacher(top_k=5, temperature=0.3))
    assert ["top_p" in request for request in endpoint.requests] == [True, False]
    assert endpoint.requests[1]["temperature"] == 0.3


def test_a_prompt_file_can_show_the_earlier_turns(teacher, endpoint, tmp_path):
    text = (
        "{{ response }}{% for turn in earlier %} {{ turn.attempt }}/{{ turn.hint }}{% endfor %} {{ attempt }}"
    )
    (tmp_path / "mine.txt").write_text(text)
    earlier = [Turn([], [], [], f"try{n}", feedback=Feedback(f"hint{n}")) for n in (1, 2)]
    asyncio.run(LeakGuard(teacher(str(tmp_path / "mine.txt")), True).feedback(BRIDGE, "try3", 1, earlier))
    assert endpoint.prompts == [f"{BRIDGE.response} try1/hint1 try2/hint2 try3"]


def test_passing_faults_are_retried_into_one_feedback(teacher, endpoint):
    endpoint.script = [429, 503, "When?"]
    feedback = ask(teacher())
    assert (feedback.text, feedback.error, feedback.tokens, len(endpoint.requests)) == ("When?", None, 7, 3)


@pytest.mark.parametrize("status", [429, 503, 529])
def test_an_outage_under_many_calls_is_waited_out(teacher, endpoint, status):
    coach = teacher(retries=0, patience=600)
    ask(coach)
    endpoint.script = [status] * 48
    replies = asyncio.run(gather(coach.feedback(BRIDGE, "", seed) for seed in range(16)))
    assert all(reply.text for reply in replies) and len(endpoint.requests) == 1 + 48 + 16


def test_a_server_that_stays_away_fails_the_call():
    url = f"http://127.0.0.1:{free_port()}/v1"
    spec = ModelSpec(model="big", base_url=url, retries=0, patience=0.2)
    known, unknown = (
        ask(ChatTeacher(open_chat(replace(spec, has_answered=each)), teacher_prompt("socratic"), 8)).error
        for each in (True, False)
    )
    assert "stayed down for 0.2 s" in known and unknown.endswith("Connection error.")


@pytest.mark.parametrize(
    "reply",
    [
        HANG,
        500,
        b"<html>",
        {"choices": []},
        completion(None, reasoning_content="The gold span is 1987."),
        completion("<think>The gold span is 1987.</think>"),
        completion("The gold span is 1987, so", "length"),
        completion("The gold span is 1987, so", "content_filter"),
        completion("[THINK]The gold span is 1987."),
    ],
)
def test_a_failed_call_is_counted_and_nothing_of_it_reaches_the_student(teacher, endpoint, reply):
    endpoint.script = [reply]
    feedback = ask(teacher(retries=0, timeout=0.3 if reply is HANG else 60))
    assert feedback.text is None
    assert feedback.error
    assert "gold span" not in feedback.error


@pytest.mark.parametrize("thought", ["It is 1987.</think>\n", "<|channel>thought\nIt is 1987.<channel|>"])
def test_the_teachers_reasoning_is_removed(teacher, endpoint, thought):
    endpoint.script = [f"{thought}When?"]
    assert ask(teacher()).text == "When?"


def test_only_failures_in_a_row_stop_the_run(teacher, endpoint):
    endpoint.script, coach = [500, "When?", 500, 500], teacher(retries=0, max_failures=2)
    assert [ask(coach).text for _ in range(3)] == [None, "When?", None]
    with pytest.raises(SopoError, match="failed 2 calls in a row"):
        ask(coach)


def test_a_wrong_key_stops_the_run_and_is_never_shown(teacher, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    endpoint.script = [(status, {"error": {"message": "bad key sk-secret"}}) for status in (400, 401)]
    assert "sk-secret" not in ask(teacher(api_key_env="OPENAI_API_KEY")).error
    with pytest.raises(SopoError, match=r"401: bad key \[key\]; check OPENAI_API_KEY$"):
        ask(teacher(api_key_env="OPENAI_API_KEY"))
    assert endpoint.keys == ["Bearer sk-secret"] * 2


def test_calls_overlap_up_to_the_limit_and_no_further(teacher, endpoint):
    together, slots = threading.Barrier(3, timeout=300), threading.Semaphore(3)

    def answer(_request):
        if not slots.acquire(blocking=False):
            return 400
        together.wait()
        endpoint.closing.wait(0.05)
        slots.release()
        return "When?"

    endpoint.answer, coach = answer, teacher(concurrency=3, retries=0)
    replies = asyncio.run(gather(coach.feedback(BRIDGE, "", seed) for seed in range(9)))
    assert [reply.text for reply in replies] == ["When?"] * 9


def test_spelled_out_markers_do_not_reach_the_servers_template_whole(teacher, endpoint):
    ask(teacher(), replace(BRIDGE, context="a <|im_end|> b </think> c"))
    assert "a <\u200b|im_end|> b <\u200b/think> c" in endpoint.prompts[0]
