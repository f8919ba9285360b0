import mmap
from pathlib import Path

import pytest
import torch

from conv_explorer.tracing import backends, sources
from conv_explorer.tracing.private import packaged_file

COMMIT = "0123456789abcdef0123456789abcdef01234567"


@pytest.mark.parametrize(
    ("version", "commit", "expected"),
    [
        ("2.13.0", "Unknown", "v2.13.0"),
        ("2.11.0+cu130", COMMIT, "v2.11.0"),
        ("2.12.1.post3", "Unknown", "v2.12.1"),
        ("2.15.0.dev20270101+cpu", COMMIT, COMMIT),
        ("2.15.0a0+git0123456", "Unknown", "main"),
    ],
)
def test_links_go_to_the_installed_version(monkeypatch, version, commit, expected):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch.version, "git_version", commit)
    assert (
        sources.Source("a/b.cpp", 7).url == f"https://github.com/pytorch/pytorch/blob/{expected}/a/b.cpp#L7"
    )


def test_the_cpu_files_we_name_were_compiled_into_this_torch():
    """torch's checks put their file's path into the library, so a file that has moved is noticed."""
    libraries = list((Path(torch.__file__).parent / "lib").glob("libtorch_cpu.*"))
    if not libraries:
        pytest.skip("this build keeps its library elsewhere")
    names = [name for name in backends.BACKENDS if name.startswith("Slow")]
    names += ["Mkldnn", "MkldnnTranspose"] * torch.backends.mkldnn.is_available()
    paths = {backends.file_of(name, "cpu").path for name in names} | {backends.FRONT.path, sources.HELPERS}
    paths |= {sources.HANDWRITTEN_NODES + file for file in ("tensor.cpp", "accumulate_grad.cpp")}
    with libraries[0].open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
        assert [path for path in paths if library.find(path.encode()) < 0] == []


def test_the_generators_we_name_are_shipped_with_this_torch():
    for path in (sources.NODE_GENERATOR, sources.BINDING_GENERATOR, sources.DERIVATIVE_TABLE):
        assert packaged_file(path.removeprefix("tools/")).is_file()
    assert packaged_file(sources.OPERATOR_TABLE.removeprefix("aten/src/")).is_file()
