"""`tree_mean` equals `mean` on the concatenated leaves, in the structure of its input."""

import pickle
import tracemalloc
from collections import namedtuple
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw

Layer = namedtuple("Layer", ["kernel", "bias"])


@jax.tree_util.register_dataclass
@dataclass
class Parameters:
    kernel: jax.Array
    bias: jax.Array


def build_tree(row):
    return {"dense": Layer(row[:6].reshape(2, 3), row[6:9]), "rest": [row[9:], None, np.empty(0)]}


def flatten_tree(tree):
    return np.concatenate([tree["dense"].kernel.ravel(), tree["dense"].bias, tree["rest"][0]])


@pytest.mark.parametrize("shape", [(20, 300), (300, 12), (12, 40_000)])
@pytest.mark.parametrize("contamination", ["auto", 0, 0.2])
def test_tree_mean_equals_mean_of_flattened_rows(shape, contamination, rng):
    x, weights = rng.standard_t(4, shape), rng.uniform(1, 2, shape[0])
    x[:2] += 1e4
    expected = mw.mean(x, weights=weights, contamination=contamination)

    actual = mw.tree_mean(map(build_tree, x), weights=weights, contamination=contamination)

    assert_allclose(flatten_tree(actual.estimate), expected.estimate, rtol=1e-6, atol=1e-9)
    assert_allclose(flatten_tree(actual.interval().high), expected.interval().high, rtol=1e-6)
    assert_array_equal(actual.outlier_rows, expected.outlier_rows)
    assert actual.estimate["rest"][1] is None


def test_estimate_keeps_each_dtype_and_rounds_integers():
    trees = [
        {
            "half": np.float16([k]),
            "count": np.array(k),
            "rate": k / 2,
            "flag": np.array([True]),
        }
        for k in (0, 3)
    ]

    estimate = mw.tree_mean(trees).estimate

    assert estimate == {"half": 1.5, "count": 2, "rate": 0.75, "flag": True}
    assert [np.asarray(leaf).dtype for leaf in estimate.values()] == ["f2", "i8", "f8", "?"]
    assert (estimate["count"].shape, type(estimate["rate"])) == ((), float)


def test_mappings_are_matched_by_key():
    assert mw.tree_mean([{"a": 1.0, "b": 10.0}, {"b": 20.0, "a": 3.0}]).estimate == {
        "a": 2,
        "b": 15,
    }


def test_one_tree_cannot_change_the_dtype_of_the_estimate():
    trees = [[np.array([0])], [np.array([0.25])], [np.array([0.5])]]

    assert_allclose(mw.tree_mean(trees).estimate[0], [0.25])


def test_step_counters_do_not_hide_an_attack(rng):
    x = rng.standard_normal((20, 500))
    x[:4] = 1.0
    trees = [{"weight": row, "steps": np.array(rng.integers(10_000))} for row in x]

    assert_array_equal(mw.tree_mean(trees, contamination=0.2).outlier_rows, range(4))


@pytest.mark.parametrize("contamination", ["auto", 0.1])
@pytest.mark.parametrize("steps", [[100] * 19 + [101], range(100, 300, 10)], ids=["tied", "varied"])
def test_step_counters_do_not_decide_the_outliers(rng, steps, contamination):
    x = rng.normal(1, 1e-4, (20, 300))
    x[:2] = rng.normal(1, 0.1, (2, 300))
    trees = [{"weight": row, "steps": np.array(count)} for row, count in zip(x, steps, strict=True)]

    actual = mw.tree_mean(trees, contamination=contamination)

    assert_array_equal(actual.outlier_rows, [0, 1])
    assert actual.n_outliers == 2
    assert actual.estimate["steps"] == pytest.approx(np.mean(steps[2:]), abs=2)
    assert actual.sample_mean["steps"] == pytest.approx(np.mean(steps))


def test_model_object_is_rejected_with_the_remedy():
    class Model:
        def state_dict(self): ...

    with pytest.raises(TypeError, match=r"trees\[0\] is a Model. Pass its state_dict"):
        mw.tree_mean([Model(), Model()])


def test_jax_pytree_keeps_its_node_type_and_dtypes():
    trees = [Parameters(jnp.full((2, 2), k, jnp.bfloat16), jnp.array([k])) for k in (1, 2, 6)]

    estimate = mw.tree_mean(trees, contamination=0).estimate

    assert isinstance(estimate, Parameters)
    assert (estimate.kernel.dtype, estimate.bias.dtype) == (jnp.bfloat16, jnp.int32)
    assert estimate.kernel.tolist() == [[3, 3], [3, 3]]


def test_torch_state_dict_estimate_loads_into_the_model():
    torch = pytest.importorskip("torch")
    models = [torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)) for _ in range(3)]
    for index, model in enumerate(models):
        model[0].bias.data.fill_(index)
        model[1].num_batches_tracked += 10 * index

    estimate = mw.tree_mean([model.state_dict() for model in models]).estimate
    models[0].load_state_dict(estimate)

    assert estimate["1.num_batches_tracked"].dtype == torch.int64
    assert models[0][1].num_batches_tracked == 10
    assert_allclose(models[0][0].bias.detach(), 1, atol=0.1)


def test_result_prints_leaf_paths_and_pickles(rng):
    result = pickle.loads(pickle.dumps(mw.tree_mean([{"w": row} for row in rng.random((5, 2, 2))])))

    assert list(result.to_frame().index)[-1] == "['w'][1, 1]"
    assert "['w'][0, 1]" in repr(result)


def test_leaves_are_not_concatenated(rng):
    trees = [[rng.random(60_000, np.float32) for _ in range(4)] for _ in range(100)]
    mw.tree_mean(trees, contamination=0.1)

    tracemalloc.start()
    mw.tree_mean(trees, contamination=0.1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 0.6 * 100 * 4 * 60_000 * 4


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": [np.ones(3)]}, r"trees\[1\]\['a'\]\[0\] has shape \(3,\).*\(2,\)"),
        ({"b": [np.ones(2)]}, r"trees\[1\] lacks the keys 'a'"),
        ({"a": [np.ones(2)], "b": 1}, r"trees\[1\] has the keys 'b'"),
        ({"a": [np.ones(2)] * 2}, r"trees\[1\]\['a'\] has length 2"),
        ({"a": np.ones(2)}, r"trees\[1\]\['a'\] is an array, but .* a sequence"),
        ({"a": ["text"]}, r"trees\[1\]\['a'\]\[0\] is 'text'"),
    ],
)
def test_mismatch_names_the_tree_and_the_key(other, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mw.tree_mean([{"a": [np.ones(2)]}, other])


@pytest.mark.parametrize(
    ("trees", "options", "message"),
    [
        ([], {}, "trees is empty"),
        ({"a": np.ones(2)}, {}, "trees is a dict"),
        ([{}, {}], {}, "no numbers"),
        ([[1.0], [2.0]], {"weights": [1]}, "weights has length 1"),
        ([[1.0], [2.0]], {"contamination": 0.5}, r"\[0, 0.5\), not 0.5"),
        ([[1.0], [np.nan]], {}, "trees has NaN or infinity in 1 of its rows, first at index 1"),
    ],
)
def test_invalid_argument_is_named(trees, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mw.tree_mean(trees, **options)
