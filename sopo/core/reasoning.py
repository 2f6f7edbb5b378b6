"""How models mark their reasoning, which is never their answer."""

import re

_MARKS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma
    "<unused94>thought": "<unused95>",
    "<|channel|>analysis": "<|channel|>final<|message|>",  # gpt-oss
    "\u25c1think\u25b7": "\u25c1/think\u25b7",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
}
_CLOSES = [*_MARKS.values(), "assistantfinal"]  # gpt-oss's, from a server that drops special tokens
OPENS = re.compile("|".join(map(re.escape, _MARKS)))
CLOSES = re.compile("|".join(map(re.escape, _CLOSES)))
ANY_MARK = re.compile(f"{OPENS.pattern}|{CLOSES.pattern}")


def conclusion(text: str) -> str:
    """Returns the text that follows the reasoning, which is empty if the reasoning never ends."""
    after_reasoning = CLOSES.split(text)[-1]
    return OPENS.split(after_reasoning)[0].strip()


def answer_start(response: str) -> int:
    """Returns the offset at which the answer begins. If the reasoning never ends, that is the end."""
    close = CLOSES.search(response)
    if OPENS.match(response.lstrip()):
        end = close.end() if close else len(response)
    elif close and close[0] in response.splitlines() and not OPENS.search(response):
        end = close.end()  # some chat templates put the opening mark into the prompt
    else:
        return 0
    return len(response) - len(response[end:].lstrip())
