"""What a link holds is trained, saved and shared, or else it is refused."""

import copy
import dataclasses
import io
import pickle
from functools import partial

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import serializers

X = np.ones((2, 2), np.float32)


class NoChain:
    def __init__(self):
        self.linear = L.Linear(2, 2)

    def __call__(self, x):
        return self.linear(x)


HOLDINGS = {
    "callable": NoChain,
    "dataclass": lambda: dataclasses.make_dataclass("Heads", ["first"])(L.Linear(2, 2)),
    "link": lambda: L.Linear(2, 2),
    "lazy link": lambda: L.Linear(None, 2),
    "parameter": lambda: nnkit.Parameter(0, 2),
    "statistics": lambda: L.BatchNormalization(2, use_gamma=False, use_beta=False),
    "list": lambda: [F.relu, L.Linear(2, 2)],
    "nested": lambda: {"a": [("name", nnkit.Parameter(0, 2))]},
    "partial": lambda: partial(L.Linear(2, 2), n_batch_axes=1),
    "method": lambda: L.Linear(2, 2).forward,
}
USES = {
    "setup": lambda model: nnkit.optimizers.SGD().setup(model),
    "cleargrads": lambda model: model.cleargrads(),
    "save": lambda model: serializers.save_npz(io.BytesIO(), model),
    "move": lambda model: model.to_cpu(),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("holding", HOLDINGS.values(), ids=HOLDINGS)
def test_what_is_not_registered_is_refused_unless_meant(holding, use):
    model = nnkit.Chain(inner=nnkit.Chain(first=L.Linear(2, 2)))
    use(model)
    model.inner.extra = holding()
    with pytest.raises(ValueError, match=r"Chain\.extra \(at /inner\).*init_scope.*outside_scope"):
        use(model)
    with model.inner.outside_scope():
        model.inner.extra = holding()
    use(model)
    assert model.count_params() == 6


def test_a_list_inside_init_scope_is_refused_and_one_that_grows_later():
    model = nnkit.Chain(first=L.Linear(2, 2))
    with model.init_scope():
        model.layers = []
    optimizer = nnkit.optimizers.SGD().setup(model)
    model.layers.append(L.Linear(2, 2))
    F.sum(model.first(X)).backward()
    with pytest.raises(ValueError, match="ChainList"):
        optimizer.update()


def test_aliases_and_links_without_state_are_welcome():
    model = nnkit.Chain(first=L.Linear(2, 2), inner=nnkit.Chain())
    model.order, model.inner.W, model.inner.parent = [model.first], model.first.W, model
    model.activation, model.view = nnkit.Sequential(F.relu), nnkit.Sequential(model.first)
    model.cycle = []
    model.cycle.append(model.cycle)
    for use in USES.values():
        use(model)
    assert model.count_params() == 6


def test_only_a_computed_or_constant_variable_replaces_a_parameter():
    link, source = L.Linear(2, 2), nnkit.Variable(X)
    with pytest.raises(TypeError, match=r"no longer be trained.*\.W\.array"):
        link.W = source
    link.W = nnkit.Variable(X, requires_grad=False)
    with nnkit.no_backprop_mode():
        link.W = source * 2
    link.W = source * 2
    F.sum(link(X)).backward()
    np.testing.assert_array_equal(source.grad, 4 * X)


CLONES = {
    "itself": lambda model: model,
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize("clone", CLONES.values(), ids=CLONES)
def test_lazy_links_that_share_get_one_array(clone):
    block = nnkit.Sequential(L.Linear(None, 2), L.BatchNormalization(axis=0))
    model = clone(block.repeat(2, mode="share"))
    model(X)
    (linear, norm), (other_linear, other_norm) = model
    assert linear.W.array is other_linear.W.array
    assert norm.gamma.array is other_norm.gamma.array and norm.avg_var is other_norm.avg_var
    assert model.count_params() == 10
    assert block[0].W.is_initialized == (clone is CLONES["itself"])


def test_an_assigned_array_reaches_the_sharing_copies_alone():
    a = L.Linear(2, 2)
    b, independent = a.copy(), a.copy("copy")
    c, new = b.copy(), X.copy()
    a.W.array = new
    assert b.W.array is new and c.W.array is new and independent.W.array is not new
    c.b.data = new[0]
    assert a.b.array is c.b.array


def test_loading_into_a_lazy_link_reaches_its_copy():
    source = nnkit.Sequential(L.Linear(None, 2), L.BatchNormalization(axis=0))
    a, file = source.copy("copy"), io.BytesIO()
    b = a.copy()
    source(np.eye(2, dtype=np.float32))
    serializers.save_npz(file, source)
    file.seek(0)
    serializers.load_npz(file, a)
    np.testing.assert_array_equal(b.eval()(X).array, source.eval()(X).array)


@pytest.mark.parametrize("mode", ["share", "copy", "init"])
def test_a_copy_keeps_ties_and_aliases(mode):
    shared = L.Linear(2, 2)
    model = nnkit.Chain(a=shared, b=L.Linear(2, 2), c=nnkit.Sequential(F.relu, shared))
    model.b.W = shared.W
    model.order = {"layers": [model.b], "call": partial(shared.forward, n_batch_axes=1)}
    twin = model.copy(mode)
    assert twin.a.W is twin.b.W is not shared.W
    assert twin.c[1] is twin.a is next(twin.c.children())
    assert twin.order["layers"][0] is twin.b and twin.order["call"].func.__self__ is twin.a
    assert model.order["layers"][0] is model.b and model.c[1] is shared


def test_serialize_takes_what_a_plain_callable_returns():
    link = L.BatchNormalization(2)
    link.serialize(lambda name, value: value + 3)
    link.serialize(lambda name, value: None)
    assert (link.gamma.array.tolist(), link.avg_mean.tolist(), link.N) == ([4, 4], [3, 3], 3)
    with pytest.raises(ValueError, match=r"beta has shape \(5,\)"):
        link.serialize(lambda name, value: np.ones(5))


@pytest.mark.parametrize("kind", [nnkit.ChainList, nnkit.Sequential])
def test_append_leaves_earlier_links_alone(kind):
    model = kind(nnkit.Link())
    model[0].name = "untouched"
    model.extend([nnkit.Link(), nnkit.Link()])
    assert [link.name for link in model.children()] == ["untouched", "1", "2"]
    with pytest.raises(TypeError, match="got int"):
        model.append(3)
    assert len(model) == 3


def test_a_link_that_was_made_before_the_last_check_is_refused_too():
    model, extra = nnkit.Chain(first=L.Linear(2, 2)), L.Linear(2, 2)
    model.cleargrads()
    model.extras = [extra]
    with pytest.raises(ValueError, match="extras holds a Linear"):
        model.cleargrads()
    model.extras.clear()
    model.cleargrads()
    model.extras.append(extra)
    with pytest.raises(ValueError, match="extras holds a Linear"):
        nnkit.optimizers.SGD().setup(model)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_link_may_refer_back_to_its_model(use):
    model = nnkit.Chain(first=L.Linear(2, 2), second=L.Linear(2, 2))
    model.first.parent = model
    use(model.first)
    assert model.first.count_params() == 6


def test_a_variable_inside_init_scope_is_refused_unless_constant():
    link = nnkit.Link()
    with link.init_scope():
        link.table = nnkit.Variable(X, requires_grad=False)
        with pytest.raises(TypeError, match="Make it a Parameter"):
            link.w = nnkit.Variable(X)


def test_a_shallow_copy_of_a_shared_parameter_keeps_its_new_array_to_itself():
    a = L.Linear(2, 2, initialW=1)
    b = a.copy()
    copy.copy(a.W).array = 2 * X
    assert a.W.array.max() == b.W.array.max() == 1


CHANGES = {
    "replace a child": lambda model: setattr(model, "a", L.Linear(2, 2)),
    "drop a child": lambda model: setattr(model, "a", F.relu),
    "delete a child": lambda model: delattr(model, "a"),
    "drop a bias": lambda model: setattr(model.a, "b", None),
    "tie": lambda model: setattr(model.a, "W", model.rest[0].W),
    "append": lambda model: model.rest.append(model.a.copy()),
    "pop": lambda model: model.rest.pop(),
    "make persistent": lambda model: model.a.register_persistent("b"),
}


@pytest.mark.parametrize("clone", [*CLONES.values(), copy.copy, nnkit.Link.copy])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_step_reaches_the_parameters_that_the_model_has_now(change, clone):
    model = nnkit.Chain(a=L.Linear(2, 2), rest=nnkit.Sequential(L.Linear(2, 2)))
    model.cleargrads()
    model = clone(model)
    assert set(model._distinct_params("test")) == set(model.params())
    change(model)
    assert set(model._distinct_params("test")) == set(model.params())


@pytest.mark.parametrize("record", [False, True])
def test_an_augmented_assignment_cannot_take_a_parameter_out_of_training(record):
    link = L.Linear(2, 2)
    W = h = link.W
    with nnkit.using_config("enable_backprop", record):
        with pytest.raises(TypeError, match=r"Linear.W is a parameter.*W\.array \*= 2"):
            link.W *= 2
        h -= 1  # only a name of the program's own
    assert link.W is W
    np.testing.assert_array_equal(h.array, W.array - 1)
