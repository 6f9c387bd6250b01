"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import json
import os
import subprocess
from pathlib import Path


class Page:
    """A file, open in a browser of its own. `events` has all that the browser has reported."""

    def __init__(self, path, width=1280, height=900):
        program = os.environ.get("QATC_BROWSER")
        assert program, "there is no Chromium; install one, and run this through `./dev test`"
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
        flags += ["--disable-background-networking", f"--user-data-dir={Path('profile').resolve()}"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null </dev/null', "sh", program, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.events, self.unread, self.session = [], b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Network", "Page", "Log"):
            self.call(f"{domain}.enable")
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=Path(path).resolve().as_uri())
        while self("location.protocol + document.readyState") != "file:complete":
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.terminate()
        self.process.wait()

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self.receive()):
            self.events.append(message)
        return message["result"]

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "Chromium has ended"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def __call__(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def all(self, selector, of="e.textContent"):
        return self(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {of})")

    def reported(self, method):
        return [event["params"] for event in self.events if event["method"] == method]
