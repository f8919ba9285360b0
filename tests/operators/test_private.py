import pytest

from tests.support import run_python


@pytest.mark.parametrize(
    "name", ["_C._will_engine_execute_node", "_C._dispatch_tls_local_include_set", "_C._is_fwd_grad_enabled"]
)
def test_a_torch_that_lacks_a_private_name_still_trains(name):
    run_python(f"""
        import torch, conv_explorer as ce
        kept = torch.{name}
        del torch.{name}
        layer = ce.nn.Conv2d(1, 1, 2, bias=False)
        torch.{name} = kept  # for torch's own use
        layer(torch.ones(1, 1, 3, 3)).sum().backward()
        assert layer.weight.grad.tolist() == [[[[4, 4], [4, 4]]]]
    """)


def test_the_feature_that_needs_the_name_says_which():
    run_python("""
        import pytest, torch, conv_explorer as ce
        del torch._C._to_dlpack_versioned
        x = torch.ones(1, 1, 3, 3)
        assert ce.conv2d(x, x).item() == 9
        with pytest.raises(ImportError, match="torch._C._to_dlpack_versioned"):
            ce.conv2d(x, x, backend="reference")
    """)
