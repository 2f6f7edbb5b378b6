"""OpenAI's client, which keeps the user's OpenAI settings from every other address."""

from typing import Any

import openai

from sopo.core.addresses import key_variable


def openai_client(url: str, key: str, headers: dict[str, str], **options: Any) -> openai.AsyncOpenAI:
    """The environment's organization, project and custom headers go only where OPENAI_API_KEY does."""
    client = openai.AsyncOpenAI(base_url=url, api_key=key or "none", default_headers=headers, **options)
    if not key_variable("", url):
        client.organization = client.project = None
        client._custom_headers = headers  # no argument keeps the environment's out
    return client
