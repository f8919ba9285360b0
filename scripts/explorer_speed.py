"""How fast the explorer answers in real JupyterLab, on the browser's own clock.

Each time ends when the browser has laid out and painted the frame that shows the answer. A busy machine
stretches those times, so the CPU time of the page's main thread and of the kernel is given too.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from conv_explorer.bench.timing import columns
from conv_explorer.explorer.views import VIEWS

_CELLS = (
    "import torch\nimport conv_explorer as ce\nce.explore()",
    "x, w = torch.randn(1, 64, 56, 56), torch.randn(64, 64, 3, 3)\nce.explore(x, w, padding=1)",
)
# A message posted from an animation frame arrives once that frame is painted.
_HELPERS = """() => {
    window.frame = () => new Promise(requestAnimationFrame);
    window.painted = () => new Promise(resolve => {
        const channel = new MessageChannel();
        channel.port1.onmessage = resolve;
        channel.port2.postMessage(null);
    });
    window.until = async holds => { do await frame(); while (!holds()); await painted(); };
    window.explorers = () => [...document.querySelectorAll(".conv-explorer")];
}"""
_OPEN = """async ([index, count]) => {
    const times = [];
    for (let step = 0; step < count; step++) {
        const old = explorers()[index], start = performance.now();
        window.jupyterapp.shell.currentWidget.content.activeCellIndex = index;
        const done = window.jupyterapp.commands.execute("notebook:run-cell");
        await until(() => ![undefined, old].includes(explorers()[index]));
        times.push(performance.now() - start);
        await done;
    }
    return times;
}"""
_POINT = """async ([index, count, view = "terms"]) => {
    explorers()[index].querySelector(`[data-view-tab="${view}"]`).click();
    await until(() => explorers()[index].dataset.view === view);
    const grid = [...explorers()[index].querySelectorAll(".ce-cells")].at(-1), times = [];
    grid.scrollIntoView({block: "center"});
    for (let step = 0; step < count; step++) {
        const box = grid.getBoundingClientRect();
        const clientX = box.left + box.width * (step % 3 + 0.5) / 3;
        const clientY = box.top + box.height * (Math.floor(step / 3) % 3 + 0.5) / 3;
        const target = document.elementFromPoint(clientX, clientY);
        const status = explorers()[index].querySelector(".ce-status"), before = status.textContent;
        await new Promise(resolve => setTimeout(resolve, 30));
        await frame();
        const start = performance.now();
        target.dispatchEvent(new MouseEvent("mousemove", {bubbles: true, clientX, clientY}));
        await painted();
        times.push(performance.now() - start);
        if (status.textContent === before) throw new Error("pointing changed nothing");
    }
    return times;
}"""
_CHANGE = """async count => {
    const [root] = explorers(), times = [];
    root.querySelector('[data-view-tab="terms"]').click();
    await until(() => root.dataset.view === "terms");
    const field = root.querySelector(".ce-set-stride input");
    field.scrollIntoView();
    for (let step = 0; step < count; step++) {
        await new Promise(resolve => setTimeout(resolve, 100));
        const old = root.dataset.case, start = performance.now();
        field.value = 2 - step % 2;
        field.dispatchEvent(new Event("change", {bubbles: true}));
        await until(() => root.dataset.case !== old);
        times.push(performance.now() - start);
    }
    return times;
}"""


def run(repeats: int = 45) -> dict[str, Any]:
    try:
        from . import jupyterlab_driver as jupyterlab
    except ImportError as error:
        raise RuntimeError(f"this benchmark drives a browser; install playwright ({error})") from error

    path = jupyterlab.find_chromium()
    with tempfile.TemporaryDirectory() as folder:
        jupyterlab.write_notebook(Path(folder, "bench.ipynb"), *_CELLS)
        with (
            jupyterlab.serve(folder, sys.executable, os.environ) as url,
            jupyterlab.headless(path) as browser,
        ):
            notebook = jupyterlab.Notebook(browser, url, "bench.ipynb")
            notebook.page.evaluate(_HELPERS)
            actions = {
                "first explorer, with imports": (_OPEN, [0, 1]),
                "pointing, small example": (_POINT, [0, repeats]),
                **{
                    f"pointing, {view} view": (_POINT, [0, repeats, view])
                    for view in VIEWS
                    if view != "terms"
                },
                "a changed stride": (_CHANGE, repeats),
                "opening a 64×56×56 layer": (_OPEN, [1, max(repeats // 9, 1)]),
                "pointing, that layer": (_POINT, [1, repeats]),
            }
            measured = {name: _measure(notebook, *action) for name, action in actions.items()}
            return {"browser": browser.version, "actions": measured}


def _measure(notebook: Any, script: str, argument: Any) -> dict[str, Any]:
    """The milliseconds of each run of a script, and its mean CPU times and traffic."""
    devtools = notebook.page.context.new_cdp_session(notebook.page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def kernel_ms() -> float:
        return 1000 * float(notebook.run("import time; print(time.process_time())"))

    def page_ms() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    kernel_before = kernel_ms()
    notebook.page.wait_for_timeout(3000)  # JupyterLab has work to do after any code has run
    page_before = page_ms()
    notebook.frames.clear()
    times = notebook.page.evaluate(script, argument)
    cpu = {"page_cpu_ms": (page_ms() - page_before) / len(times)}
    cpu["kernel_cpu_ms"] = (kernel_ms() - kernel_before) / len(times)
    # JupyterLab's debugger makes traffic of its own, whatever a cell does.
    frames = [
        frame for way, frame in notebook.frames if way == "received" and "debug_reply" not in str(frame)
    ]
    devtools.detach()
    return {"ms": times, **cpu, "bytes": sum(map(len, frames)) / len(times)}


def table(result: dict[str, Any]) -> str:
    rows: list[tuple[str, ...]] = [
        ("", "runs", "median ms", "slowest ms", "page CPU ms", "kernel CPU ms", "kB sent")
    ]
    for name, action in result["actions"].items():
        times, cpu = action["ms"], (action["page_cpu_ms"], action["kernel_cpu_ms"])
        figures = (statistics.median(times), max(times), *cpu, action["bytes"] / 1000)
        rows.append((name, str(len(times)), *(f"{figure:.1f}" for figure in figures)))
    return f"{columns(rows)}\nin Chromium {result['browser']}"
