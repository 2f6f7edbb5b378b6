"""Teachers answer a wrong attempt with a hint.

`llm.py` asks a chat model, with one of the prompts in the top-level folder `teacher/`. `rule.py` needs no
model. `leaks.py` wraps either of them, and catches hints that give the answer away.
"""
