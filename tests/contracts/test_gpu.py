"""Each statistic gives through the Triton engine what it gives for the same rows in an ndarray."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw
from contracts.gpu import GPU_MARKS, IS_INTERPRETED, import_torch
from meanwise._data import devices
from meanwise._data.host import from_device
from meanwise._reduce.engines.registry import select_engine

pytestmark = GPU_MARKS
TENSOR_ARRAY = "meanwise._reduce.engines.triton.tensor_array"


@pytest.fixture(params=["torch", "cupy", "jax"])
def upload(request, monkeypatch):
    torch, device = import_torch()
    from meanwise._reduce import kernel_policy
    from meanwise._reduce.engines.triton import support

    kernel_policy.should_use_kernels(kernel_policy.MIN_KERNEL_VALUES, "triton")
    monkeypatch.setattr(f"{TENSOR_ARRAY}.MIN_DEVICE_VALUES", 4200)
    if IS_INTERPRETED:
        monkeypatch.setattr(devices, "find_host_view", lambda _: None)
        monkeypatch.setattr(support, "is_supported_array", lambda _: True)
    if request.param != "torch":
        return pytest.importorskip({"jax": "jax.numpy"}.get(request.param, "cupy")).asarray
    return lambda x: torch.tensor(x, device=device)


@pytest.fixture(params=[(7000, 8), (24, 4500), (7700, 4200)], ids=["tall", "wide", "large"])
def x(request, rng):
    if IS_INTERPRETED and min(request.param) > 1000:
        pytest.skip("is too slow in the interpreter")
    rows = rng.normal(size=request.param) / rng.chisquare(3, (request.param[0], 1)) ** 0.5
    return (1000 + rows).astype(np.float32)


def assert_same_mean(actual, expected):
    for name in ("estimate", "sample_mean", "stderr"):
        assert_allclose(from_device(getattr(actual, name)), getattr(expected, name), rtol=1e-5)
    assert_allclose(from_device(actual.interval().high), expected.interval().high, rtol=1e-6)
    assert_allclose(actual.radius, expected.radius, rtol=1e-6)
    assert_array_equal(actual.clipped_rows, expected.clipped_rows)
    assert_array_equal(actual.outlier_rows, expected.outlier_rows)


def test_device_array_gets_triton_engine(upload, x):
    assert type(select_engine(upload(x))).__name__ == "TritonEngine"


def test_clipped_mean_matches_host(upload, x):
    options = {"threshold": x.shape[1] ** 0.5, "center": 1000.0, "nan_policy": "omit"}
    x[3, 1], x[5, 0] = np.nan, np.inf
    data = upload(x)

    actual, expected = mw.clipped_mean(data, **options), mw.clipped_mean(x, **options)

    assert (type(actual.estimate), actual.estimate.dtype) == (type(data), data.dtype)
    assert actual.estimate.device == data.device
    assert_allclose(from_device(actual.estimate), expected.estimate, rtol=2e-7)
    assert (actual.n, actual.n_clipped) == (expected.n, expected.n_clipped)


@pytest.mark.parametrize("case", ["plain", "weights", "missing", "outliers", "contamination"])
def test_mean_matches_host(upload, x, rng, case):
    options = {
        "weights": {"weights": rng.uniform(0.5, 2, len(x))},
        "missing": {"nan_policy": "omit"},
        "contamination": {"contamination": 0.1},
    }.get(case, {})
    x[2, 1] = np.nan if case == "missing" else x[2, 1]
    x[:3] *= 1e20 if case in ("outliers", "contamination") else 1

    actual, expected = mw.mean(upload(x), **options), mw.mean(x, **options)

    assert_same_mean(actual, expected)
    assert_same_mean(pickle.loads(pickle.dumps(actual)), expected)
    assert repr(actual).splitlines()[0] == repr(expected).splitlines()[0]


@pytest.mark.parametrize("contamination", ["auto", 0.1])
def test_tree_mean_matches_host(upload, rng, contamination):
    shapes = {"weight": (70, 65), "bias": (3,), "gain": ()}
    trees = [
        {name: np.float32(rng.normal(k < 2, size=shape)) for name, shape in shapes.items()}
        for k in range(20)
    ]
    trees = [tree | {"steps": np.array([7], np.int32)} for tree in trees]
    uploaded = [{name: upload(np.asarray(leaf)) for name, leaf in tree.items()} for tree in trees]

    actual = mw.tree_mean(uploaded, contamination=contamination)

    expected = mw.tree_mean(trees, contamination=contamination)
    assert_array_equal(actual.outlier_rows, expected.outlier_rows)
    for name, leaf in uploaded[0].items():
        estimate = actual.estimate[name]
        assert (estimate.shape, estimate.dtype) == (leaf.shape, leaf.dtype)
        assert estimate.device == leaf.device
        assert_allclose(from_device(estimate), expected.estimate[name], atol=1e-6)


@pytest.mark.parametrize("min_device_values", [64, 240, 4200])
@pytest.mark.parametrize(
    "case", ["plain", "missing", "outliers", "code", "weights", "tiny", "filtered"]
)
def test_group_means_matches_host(upload, rng, monkeypatch, case, min_device_values):
    monkeypatch.setattr(f"{TENSOR_ARRAY}.MIN_DEVICE_VALUES", min_device_values)
    x = rng.standard_t(3, (300, 40)).astype(np.float32)
    x[:, 2], x[:, 3], x[:, 4] = x[:, 2] > 0, 7, x[:, 4] ** 2
    labels = np.concatenate([[3, 4, 4, 5, 5, 5], rng.choice(3, 294, p=[0.7, 0.2, 0.1])])
    x[[0, 20], 1] = (np.nan, np.inf) if case == "missing" else 0
    x[30:34] *= 1000 if case == "outliers" else 1
    x[40:44, 5] = 999_999 if case == "code" else 0
    x[50, 4] *= 1e5 if case == "tiny" else 1
    options = {
        "weights": {"weights": rng.uniform(0.5, 2, len(x))},
        "tiny": {"weights": np.where(np.arange(len(x)) == 50, 1e-5, 1.0)},
        "filtered": {"contamination": 0.1},
    }.get(case, {}) | {"nan_policy": "omit"}

    actual = mw.group_means(upload(x), by=upload(labels), **options)

    expected = mw.group_means(x, by=labels, **options)
    assert isinstance(actual.n_clipped, np.ndarray)
    for name in ("n", "n_clipped", "outlier_rows"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))
    for name in ("estimate", "stderr", "threshold", "sample_mean"):
        assert_allclose(from_device(getattr(actual, name)), getattr(expected, name), 1e-6, 1e-6)
    assert_allclose(from_device(actual.interval().high), expected.interval().high, 1e-6, 1e-6)
    assert_allclose(from_device(actual.shrink(4).estimate), expected.shrink(4).estimate, 1e-5)
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize("case", ["clipped", "wide", "filtered", "groups", "weighted groups"])
def test_rows_stay_on_device(upload, rng, monkeypatch, case):
    from meanwise._reduce.engines.triton import engine, groups, tensor_array

    monkeypatch.setattr(tensor_array, "MIN_DEVICE_VALUES", 1000)
    monkeypatch.setattr("meanwise._mean.solver.MAX_PATH_COLUMNS", 64)
    x = rng.normal(size=(24, 4500) if case in ("wide", "filtered") else (1000, 128))
    data, labels, sizes = upload(np.float32(x)), np.arange(len(x)) % 8, []

    def record_size(download):
        return lambda array: sizes.append(np.prod(array.shape)) or download(array)

    for module in (engine, groups, tensor_array):
        monkeypatch.setattr(module, "download_tensor", record_size(module.download_tensor))
    monkeypatch.setattr(devices, "download_array", record_size(devices.download_array))

    {
        "clipped": lambda: mw.clipped_mean(data, threshold=10.0),
        "wide": lambda: mw.mean(data).interval(),
        "filtered": lambda: mw.mean(data, contamination=0.1),
        "groups": lambda: mw.group_means(data, by=labels).interval(),
        "weighted groups": lambda: mw.group_means(data, by=labels, weights=1 + labels % 3),
    }[case]()

    assert 0 < sum(sizes) < x.size / 20


def test_tensor_array_matches_ndarray(rng, monkeypatch):
    torch, device = import_torch()
    from meanwise._reduce.engines.triton.tensor_array import TensorArray

    monkeypatch.setattr(f"{TENSOR_ARRAY}.MIN_DEVICE_VALUES", 2)

    def compute(a):
        b = np.where(a[0] > a[1], 2 - a[2] ** 2, np.maximum(a[::-2][1], 0.1) / 3)
        b += np.arange(5)
        b[1:3] = 7
        stacked = np.stack([b, np.log1p(abs(b)), (a > 0).sum(axis=0) / 3, np.full_like(b, 0.1)])
        return stacked * a.max() + np.median(a, axis=0) + a.cumsum()[:5]

    values = rng.normal(size=(3, 5))

    actual = compute(TensorArray(torch.tensor(values, device=device)))

    assert isinstance(actual, TensorArray)
    assert_allclose(np.asarray(actual), compute(values), rtol=1e-14)
