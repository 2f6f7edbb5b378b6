"""Examples, answers, quotes and spans: the vocabulary that every other layer shares."""
