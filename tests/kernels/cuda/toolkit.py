"""NVIDIA's compiler tools, from the wheels of the `dev` extra, and what their output says about a kernel."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tests.support import missing


def tools():
    spec = find_spec("nvidia")
    for folder in spec.submodule_search_locations if spec else ():
        if all((Path(folder) / "cu13" / "bin" / name).exists() for name in ("ptxas", "nvdisasm")):
            return Path(folder) / "cu13"
    missing("needs the CUDA compiler wheels of the dev extra")


def cuda_home(folder):
    """The wheels, arranged in `folder` as the toolkit that Numba's built-in target looks for."""
    (folder / "nvvm").mkdir()
    for link, target in [("lib64", "lib"), ("nvvm/lib64", "lib"), ("nvvm/libdevice", "nvvm/libdevice")]:
        (folder / link).symlink_to(tools() / target)
    return folder


class Assembly(NamedTuple):
    ptx: str
    registers: int
    local_bytes: int
    binary: Path

    def main_loop(self):
        """The instruction names of the shortest loop among those with the most FFMAs."""
        loops = _loops(_run("nvdisasm", "-c", self.binary).stdout)
        return max(loops, key=lambda loop: (loop.count("FFMA"), -len(loop)))


def assemble(source, arch, max_registers):
    binary = source.with_suffix(".cubin")
    log = _run("ptxas", "-v", f"-arch={arch}", f"-maxrregcount={max_registers}", source, "-o", binary).stderr
    registers, local = (int(re.search(rf"(\d+) {unit}", log)[1]) for unit in ("registers", "bytes stack"))
    return Assembly(source.read_text(), registers, local, binary)


def _run(tool, *arguments):
    done = subprocess.run([tools() / "bin" / tool, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def _loops(listing):
    """The instructions from each label to a branch back to it."""
    names, labels = [], {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(names)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(?:@!?\w+ )?([\w.]+)", line):
            names.append(instruction[1])
            target = re.search(r"\.L_\w+", line)
            if names[-1].startswith("BRA") and target[0] in labels:
                yield names[labels[target[0]] :]
