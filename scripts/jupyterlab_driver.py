"""Driving real JupyterLab in Chromium, for the explorer's benchmark and for the browser tests."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import nbformat
from playwright.sync_api import Browser, ConsoleMessage, Error, Locator, Page, WebSocket, sync_playwright

PATIENCE = 300  # seconds: a first run compiles kernels, perhaps on a busy machine
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LAB_SETTINGS = {
    "apputils-extension/notification": {"checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},  # or cells out of sight are not in the page
}
PANEL = "window.jupyterapp.shell.currentWidget"
# What `--LabApp.expose_app_in_browser=True` does, so that a server started without it will do too.
EXPOSE_APP = """document.addEventListener("readystatechange", () => {
    const config = document.getElementById("jupyter-config-data");
    if (!config) return;
    config.textContent = JSON.stringify({...JSON.parse(config.textContent), exposeAppInBrowser: true});
}, {once: true})"""


def find_chromium() -> str:
    """The browser that `CHROMIUM` names, or the first found on `PATH`."""
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        raise FileNotFoundError("no Chromium on PATH; install it, or set CHROMIUM to a browser's path")
    return path


@contextmanager
def headless(path: str) -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serve(folder: str | Path, python: str | Path, environment: Mapping[str, str]) -> Iterator[str]:
    """Run `conv-explorer lab` in `folder` on loopback, without the user's settings, and yield the URL."""
    port = free_port()
    token = secrets.token_hex(16)
    command = [str(python), "-m", "conv_explorer", "lab", ".", "--no-browser", f"--port={port}", "--"]
    command += ["--ip=127.0.0.1", "--ServerApp.port_retries=0", "--LabApp.extension_manager=readonly"]
    with tempfile.TemporaryDirectory() as home:
        variables = {**environment, **_private_folders(Path(home)), "JUPYTER_TOKEN": token}
        with running(command, folder, variables, f"http://127.0.0.1:{port}/api/status?token={token}"):
            yield f"http://127.0.0.1:{port}/?token={token}"


@contextmanager
def running(command: list[str], folder: str | Path, variables: Mapping[str, str], url: str) -> Iterator[None]:
    """Run a server, from when it answers at `url`."""
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        try:
            _wait_for(server, url, log)
            yield
        finally:
            server.terminate()
            try:
                server.wait(30)
            except subprocess.TimeoutExpired:
                server.kill()


def _private_folders(home: Path) -> dict[str, str]:
    for name, values in LAB_SETTINGS.items():
        path = home / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    names = ("JUPYTERLAB_SETTINGS", "JUPYTERLAB_WORKSPACES", "JUPYTER_CONFIG", "JUPYTER_DATA")
    return {name: str(home / name) for name in (*(f"{name}_DIR" for name in names), "IPYTHONDIR")}


def _wait_for(server: subprocess.Popen, url: str, log: IO[str]) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return direct.open(url, timeout=10).close()
        except OSError:
            time.sleep(0.2)
    log.seek(0)
    raise RuntimeError(f"The server did not start:\n{log.read()}")


def write_notebook(path: str | Path, *sources: str) -> None:
    """A notebook with one code cell for each source."""
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


def new_page(
    browser: Browser, width: int = 1400, height: int = 1200, **options: Any
) -> tuple[Page, list[str]]:
    """A page, and the list that collects the errors of its console."""
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    errors: list[str] = []
    page.set_default_timeout(PATIENCE * 1000)

    def note_thrown(error: Error) -> None:
        # anywidget says this when a busy browser takes two seconds over a widget, and then draws it anyway.
        if error.message != "[anywidget] Failed to initialize model.":
            errors.append(error.stack or error.message)

    def note(message: ConsoleMessage) -> None:
        if message.type == "error":
            errors.append(f"{message.text} at {message.location.get('url')}")

    page.on("pageerror", note_thrown)
    page.on("console", note)
    return page, errors


class Notebook:
    """The notebook at `path` below the server's folder, open in a page, with its kernel idle.

    `page` is Playwright's, `errors` are the console's, and `frames` holds `(direction, payload)` for
    each message on the kernel's socket, the direction being "sent" or "received" by the browser.
    """

    def __init__(
        self, browser: Browser, url: str, path: str | Path, width: int = 1400, height: int = 1200
    ) -> None:
        self.page, self.errors = new_page(browser, width, height)
        self.frames: list[tuple[str, bytes | str]] = []
        self.page.on("websocket", self._record)
        self.page.add_init_script(EXPOSE_APP)
        parts = urllib.parse.urlsplit(url)
        base = parts._replace(path=parts.path.partition("/lab")[0].rstrip("/"), query="").geturl()
        workspace = f"{base}/lab/workspaces/{secrets.token_hex(4)}"
        self.page.request.get(f"{base}/lab?{parts.query}")  # trades the token for a cookie
        self.page.goto(f"{workspace}/tree/{urllib.parse.quote(str(path))}")
        status = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
        self.page.wait_for_function(f"{status} === 'idle'")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
        self.page.evaluate("window.jupyterapp.shell.collapseLeft()")

    def _record(self, connection: WebSocket) -> None:
        if "/api/kernels/" in connection.url:
            connection.on("framesent", lambda payload: self.frames.append(("sent", payload)))
            connection.on("framereceived", lambda payload: self.frames.append(("received", payload)))

    def command(self, name: str, **arguments: Any) -> None:
        script = "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, arguments])

    def run_all(self) -> None:
        """Run every cell, and require that none raises."""
        self.command("notebook:run-all-cells")
        self.run("")
        cells = self.page.evaluate(f"{PANEL}.model.toJSON().cells")
        failures = [out for cell in cells for out in cell.get("outputs", ()) if out["output_type"] == "error"]
        assert not failures, "\n".join(failures[0]["traceback"])

    def run(self, code: str) -> str:
        """Run `code` in the notebook's kernel, after all that is under way, and return what it printed."""
        script = f"""async code => {{
            const future = {PANEL}.sessionContext.session.kernel.requestExecute({{code}});
            let printed = "";
            future.onIOPub = ({{content}}) => {{ if (content.name === "stdout") printed += content.text; }};
            return [(await future.done).content, printed];
        }}"""
        reply, printed = self.page.evaluate(script, code)
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", ()))
        return printed

    def outputs(self) -> Locator:
        """A locator of the output areas that hold something, from the top."""
        return self.page.locator(".jp-Cell-outputArea:has(.jp-OutputArea-child)")

    def set_theme(self, theme: str) -> None:
        """Switch to "light" or "dark"."""
        name = f"JupyterLab {theme.title()}"
        self.command("apputils:change-theme", theme=name)
        self.page.wait_for_selector(f"body[data-jp-theme-name='{name}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def close(self) -> None:
        self.page.evaluate(f"{PANEL}.sessionContext.shutdown()")
        self.page.close()
