"""`sopo serve` puts a detector behind an HTTP API and a page."""

import argparse
import socket
from importlib.util import find_spec
from pathlib import Path

from sopo.cli.models import add_checking, check_options
from sopo.cli.options import add_count
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.keys import read_key
from sopo.detect.checker import Checker

KEY_VARIABLE = "SOPO_API_KEY"


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.epilog = (
        f"If {KEY_VARIABLE} is set, clients must send it as `Authorization: Bearer KEY`.\n"
        "A --host that other machines can reach needs that key."
    )
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="Listen on this address. The default is 127.0.0.1.")
    add("--port", type=int, default=8080, help="Listen on this port. The default is 8080, and 0 takes any.")
    add_count(add, "--max-bytes", "Refuse a request of more bytes than this.", 8_000_000)
    add_count(add, "--max-queue", "Hold at most this many rows, or turns of chats, at once.", 256)
    add(
        "--log-flagged",
        type=Path,
        metavar="FILE.jsonl",
        help="Append each flagged response and its context to this file, which only you can read and which "
        "`sopo detect` takes. By default no text is kept.",
    )
    add_checking(parser)


def run(arguments: argparse.Namespace) -> None:
    if not all(find_spec(name) for name in ("fastapi", "prometheus_client", "uvicorn")):
        raise InputError("the server is not installed; in the clone, run `pip install '.[serve]'`")
    import uvicorn

    from sopo.detect.server.admission import ServerOptions, is_loopback
    from sopo.detect.server.app import make_app

    checking = check_options(arguments)
    options = ServerOptions(
        host=arguments.host,
        key=read_key(KEY_VARIABLE),
        max_bytes=arguments.max_bytes,
        max_queue=arguments.max_queue,
        flagged_log=arguments.log_flagged,
    )
    if not options.key and not is_loopback(options.host):
        raise InputError(
            f"anyone who reaches {options.host} could use the model; set {KEY_VARIABLE} to a key"
        )

    # The port and the log are tried first, because the model is slow to load.
    with _bind(options.host, arguments.port) as listener:
        checker = Checker(checking)
        app = make_app(checker, options)
        checker.load()
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=30)
        listener.listen(config.backlog)
        host = f"[{options.host}]" if ":" in options.host else options.host
        say(f"Serving on http://{host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    return listener
