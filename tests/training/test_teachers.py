from tests.support.endpoint import completion
from tests.support.examples import load


def test_a_run_does_not_resume_with_another_model_behind_its_teachers_name(train, endpoint):
    def run_as(model, steps):
        endpoint.answer = lambda _: completion("Which value does the record give?") | {"model": model}
        teacher = {"teacher.backend": "openai", "teacher.model": "latest", "teacher.base_url": endpoint.url}
        return train(**teacher, train__steps=steps)

    assert run_as("first", 1)[0] == 0
    code, errors, run = run_as("second", 2)
    assert (code, "answered as first, and now as second" in errors) == (2, True)
    assert run_as("first", 2)[0] == 0
    (run / "teacher.json").unlink()  # as the message advises
    assert (run_as("second", 3)[0], len(load(run / "metrics.jsonl"))) == (0, 3)
