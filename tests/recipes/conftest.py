import json
import re

import pytest

from sopo.models.entailment import Verdict

FOLLOWS, RULED_OUT, OPEN = Verdict(0.95, 0.01), Verdict(0.02, 0.9), Verdict(0.1, 0.1)


def scripted(rule):
    """A judge that answers by `rule(premise, statement)`."""

    async def judge(premise, statement):
        return rule(premise, statement)

    return judge


def by_colour(request):
    """A remote judge for which a statement follows if the premise has its colours."""
    prompt = request["messages"][-1]["content"]
    texts = re.match(r"Premise:\n(.*)\n\nStatement: (.*)\n\nGoing by", prompt, re.S).groups()
    premise, statement = (set(re.findall("red|blue|green", text)) for text in texts)
    sure = 95 * (statement <= premise)
    return json.dumps({"entailment": sure, "contradiction": 95 - sure})


@pytest.fixture
def judged(endpoint):
    """Flags that make `by_colour` a section's model."""
    endpoint.answer = by_colour
    values = {"backend": "openai", "model": "colours", "base_url": endpoint.url}
    return lambda *sections: {f"{s}.{key}": value for s in sections for key, value in values.items()}
