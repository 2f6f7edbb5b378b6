"""Drives Firefox by Marionette, its own protocol of JSON messages on a local socket."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager

from tests.support.browser import PATIENCE_SECONDS

# Firefox must ask no other host for anything. It also starts offline, which still allows local files.
_PREFERENCES = {
    "marionette.port": 0,  # any free one
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.update.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "browser.search.update": False,
    "browser.startup.page": 0,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.manage-offline-status": False,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "browser.download.folderList": 2,  # the folder that is named below
    "browser.download.alwaysOpenPanel": False,
}
_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"  # WebDriver's name for a reference to an element


def wait_for(read, expected):
    """Waits until a function returns the expected value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := read()) != expected:
        assert time.monotonic() < deadline, f"expected {expected!r}, and found {found!r}"
        time.sleep(0.05)


class Firefox:
    def __init__(self, stream, downloads):
        self._stream, self.downloads = stream, downloads
        self._receive()  # its greeting
        self.ask("NewSession")
        self.ask("SetWindowRect", width=1280, height=900)

    def ask(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result

    def _receive(self):
        length = b""
        while (digit := self._stream.read(1)) not in (b":", b""):
            length += digit
        return json.loads(self._stream.read(int(length)))

    def evaluate(self, function, *arguments):
        return self.ask("ExecuteScript", script=f"return ({function})(...arguments)", args=arguments)["value"]

    def texts(self, selector):
        return self.evaluate(
            "(all) => [...document.querySelectorAll(all)].map((e) => e.textContent)", selector
        )

    def _find(self, selector):
        return self.ask("FindElement", using="css selector", value=selector)["value"]

    def type_into(self, selector, text):
        self.ask("ElementSendKeys", id=self._find(selector)[_ELEMENT], text=text)

    def press(self, keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.ask("PerformActions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def _use_mouse(self, *actions):
        self.ask("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def click(self, selector):
        move = {"type": "pointerMove", "origin": self._find(selector), "x": 0, "y": 0}
        self._use_mouse(move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0})

    def drag(self, start, end):
        to_start, to_end = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in (start, end))
        self._use_mouse(
            to_start, {"type": "pointerDown", "button": 0}, to_end, {"type": "pointerUp", "button": 0}
        )


@contextmanager
def running_firefox(program, folder):
    """Starts Firefox without a window, with its profile and downloads in a new folder."""
    profile, downloads = folder / "profile", folder / "downloads"
    profile.mkdir(parents=True)
    downloads.mkdir()
    preferences = _PREFERENCES | {"browser.download.dir": str(downloads)}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--offline", "--no-remote", "--profile", profile]
    quiet = {"HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    port_file = profile / "MarionetteActivePort"
    with subprocess.Popen(command, env=os.environ | quiet) as process:
        try:
            wait_for(lambda: port_file.exists() and port_file.read_text().strip().isdecimal(), True)
            address = ("127.0.0.1", int(port_file.read_text()))
            with socket.create_connection(address, PATIENCE_SECONDS) as link, link.makefile("rwb") as stream:
                yield Firefox(stream, downloads)
        finally:
            process.kill()
