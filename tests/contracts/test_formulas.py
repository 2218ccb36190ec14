"""Each per-column formula gives in a Triton kernel what it gives in NumPy."""

import inspect
from importlib.resources import files

import numpy as np
import pytest
from numpy.testing import assert_allclose

from contracts.gpu import import_torch
from meanwise._reduce.engines.triton.tracing import trace_formula
from meanwise._reduce.kernels import formulas

FORMULAS = [
    function
    for _, function in inspect.getmembers(formulas, inspect.isfunction)
    if getattr(function.__annotations__["return"], "__origin__", None) is tuple
]


@pytest.fixture(params=FORMULAS, ids=lambda formula: formula.__name__)
def formula(request):
    return request.param


@pytest.fixture(params=[{int: 1, bool: False}, {int: 2, bool: True}], ids=["first", "second"])
def arguments(request, formula, rng):
    """Return random arguments. Column 0 has ties, column 1 NaN, and column 2 tiny values."""

    def draw_argument(annotation):
        if annotation is not formulas.Values:
            return request.param.get(annotation, rng.uniform(20, 30))
        return np.concatenate([[1, np.nan], rng.lognormal(size=300) * ([1e-200] + [1] * 299)])

    parameters = inspect.signature(formula).parameters.values()
    return [draw_argument(parameter.annotation) for parameter in parameters]


def test_kernel_implements_every_traced_step(formula, arguments):
    source = (files("meanwise") / "_reduce/engines/triton/kernels/elementwise.py").read_text(
        "utf-8"
    )

    trace, results = trace_formula(formula, arguments)

    assert len(results) == len(formula.__annotations__["return"].__args__)
    assert {name for name, *_ in trace.steps if f'== "{name}"' not in source} == set()


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
def test_kernel_matches_numpy(formula, arguments):
    torch, device = import_torch()
    from meanwise._reduce.engines.triton.elementwise import evaluate_on_device
    from meanwise._reduce.engines.triton.tensor_array import TensorArray

    first = TensorArray(torch.tensor(arguments[0], device=device))

    actual = evaluate_on_device(formula, first, *arguments[1:])

    with np.errstate(all="ignore"):
        assert_allclose(actual, formula(*arguments), rtol=1e-7, atol=1e-12)
