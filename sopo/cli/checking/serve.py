"""`sopo serve`"""

import argparse
import socket
from importlib.util import find_spec

from sopo.cli.models import add_checking, check_options
from sopo.cli.options import add_count
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.detect.checker import Checker

KEY_VARIABLE = "SOPO_API_KEY"


def define(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"If {KEY_VARIABLE} is set, clients must send it as `Authorization: Bearer KEY`."
    parser.epilog += " A --host that other machines can reach needs it."
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: 127.0.0.1")
    add("--port", type=int, default=8080, help="default: 8080; 0 takes a free one")
    add_count(add, "--max-bytes", "size of a request", 8_000_000)
    add_count(add, "--max-queue", "rows held at once", 256)
    add_checking(parser)


def run(arguments: argparse.Namespace) -> None:
    if not all(map(find_spec, ("fastapi", "prometheus_client", "uvicorn"))):
        raise InputError("the server is not installed; in the clone, run `pip install '.[serve]'`")
    import uvicorn

    from sopo.core.keys import read_key
    from sopo.detect.server.admission import ServerOptions, is_loopback
    from sopo.detect.server.app import make_app

    host, key, checking = arguments.host, read_key(KEY_VARIABLE), check_options(arguments)
    if not (key or is_loopback(host)):
        raise InputError(f"anyone who reaches {host} could use the model; set {KEY_VARIABLE} to a key")
    options = ServerOptions(host=host, key=key, max_bytes=arguments.max_bytes, max_queue=arguments.max_queue)
    with _bind(host, arguments.port) as listener:  # before the model, which is slow to load
        checker = Checker(checking)
        checker.load()
        config = uvicorn.Config(make_app(checker, options), log_level="warning", timeout_graceful_shutdown=30)
        listener.listen(config.backlog)
        say(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    return listener
