import pytest

from conv_explorer.cli import main
from tests.support import run_python


def test_it_prints_an_entry(capsys):
    assert main(["where", "AddBackward0"]) == 0
    assert "add.Tensor(Tensor self, Tensor other" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "backend"),
    [("conv2d", "Slow2d"), ("F.conv3d", "Slow3d"), ("torch.nn.ConvTranspose2d", "SlowTranspose2d")],
)
def test_a_convolution_is_also_run(name, backend, capsys):
    assert main(["where", name, "--dtype", "float64", "--batch", "3"]) == 0
    printed = capsys.readouterr().out
    assert f"chooses {backend}" in printed and "batch 3" in printed and "ConvolutionBackward0" in printed


def test_no_derivative_is_status_1_and_a_wrong_name_status_2(capsys):
    assert main(["where", "argmax"]) == 1
    assert "no derivative" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        main(["where", "AddBackwrd0"])
    assert "Did you mean AddBackward0" in capsys.readouterr().err


def test_an_ascii_terminal_gets_an_ascii_tree():
    done = run_python(
        "from conv_explorer.cli import main; main(['where', 'conv2d'])", PYTHONIOENCODING="ascii"
    )
    assert "` aten::conv2d" in done.stdout
