"""Where an endpoint is, which decides the key that it gets and the way that calls take to it."""

from ipaddress import ip_address
from urllib.parse import urlsplit

_OPENAI_KEY = "OPENAI_API_KEY"


def key_variable(named: str, url: str) -> str:
    """Returns the name of the environment variable that holds an endpoint's key, or "" for no key.

    Unless the user names a variable, only OpenAI's own address gets a key.
    """
    if named:
        return named
    address = urlsplit(url)
    host = address.hostname or ""
    is_openai = host == "api.openai.com" or host.endswith(".api.openai.com")
    return _OPENAI_KEY if is_openai and address.scheme == "https" else ""


def is_local(url: str) -> bool:
    """Whether the address is this machine's own, so that calls to it must not go through a proxy."""
    host = urlsplit(url).hostname or ""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
