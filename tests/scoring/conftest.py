import copy

import numpy as np
import pytest


@pytest.fixture(scope="session")
def torch():
    pytest.importorskip("onnxscript")
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def check_against_torch(torch):
    """Compare scores with one float64 backward pass a row."""

    def check(scores, forward, parameters, x, y):
        expected = []
        for row, label in zip(x.astype(np.float64) if x.dtype.kind == "f" else x, y):
            logits = forward(torch.tensor(row[None])).flatten()
            odds = (logits - logits[label])[torch.arange(len(logits)) != label].exp().sum()
            gradients = torch.autograd.grad(torch.log1p(odds), parameters, allow_unused=True)
            expected.append(sum(g.square().sum().item() for g in gradients if g is not None))
        errors = np.abs(scores / np.array(expected) - 1)
        print(
            f"relative error: median {np.median(errors):.1e}, 99th percentile {np.quantile(errors, 0.99):.1e}"
        )
        assert np.median(errors) < 1e-4 and np.quantile(errors, 0.99) < 1e-2

    return check


@pytest.fixture
def check_module(torch, check_against_torch, tmp_path):
    """Export a module, score rows with the file, and compare with the module in eval mode."""
    import onnx
    from onnx_cases import check_portable

    import edge_teach

    def check(module, x, y):
        exported = edge_teach.export(module, x, tmp_path / "model.onnx")
        check_portable(onnx.load(exported.path))
        result = edge_teach.score((x, y), teacher=exported.path)
        exact = copy.deepcopy(module).double().eval()
        check_against_torch(result.scores, exact, list(exact.parameters()), x, y)
        assert exported.parameters == sum(parameter.numel() for parameter in module.parameters())
        return result

    return check
