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
OPENS, CLOSES = (re.compile("|".join(map(re.escape, marks))) for marks in (_MARKS, _CLOSES))
ANY_MARK = re.compile(f"{OPENS.pattern}|{CLOSES.pattern}")


def conclusion(text: str) -> str:
    """What follows the reasoning; nothing if that never ends."""
    return OPENS.split(CLOSES.split(text)[-1])[0].strip()
