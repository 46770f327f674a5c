import copy
import pickle

import numpy as np
import pytest

import nnkit
import nnkit.links as L
from nnkit import Chain, ChainList, Link, Parameter, Sequential, Variable
from nnkit.initializers import Normal


class Affine(Link):
    def __init__(self, shape=(1,)):
        super().__init__()
        with self.init_scope():
            self.b = Parameter(0.0, shape)
            self.W = Parameter(Normal(), shape)
        self.add_persistent("mean", np.zeros(1))
        self.add_persistent("calls", 0)

    def forward(self, x, extra=0):
        return self.W * x + self.b + extra


class Model(Chain):
    def __init__(self, shape=(1,)):
        super().__init__()
        with self.init_scope():
            self.z = Sequential(Affine(shape), abs, Affine(shape))
            self.a = Affine(shape)
            self.scale = Parameter(2.0, shape)

    def __call__(self, x):
        return self.z(self.a(x, extra=1)) * self.scale


X = np.ones(1, np.float32)
PATHS = ["/scale", "/a/W", "/a/b", "/z/0/W", "/z/0/b", "/z/1/W", "/z/1/b"]


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def paths(link):
    return [path for path, _ in link.namedparams()]


def ids(items):
    return [id(item) for item in items]


def test_walks_are_sorted():
    model = Model()
    assert paths(model) == PATHS
    assert ids(model.params()) == ids(param for _, param in model.namedparams())
    assert [path for path, _ in model.namedlinks()] == ["/", "/a", "/z", "/z/0", "/z/1"]
    assert list(model.links(skipself=True)) == [model.a, model.z, model.z[0], model.z[2]]
    assert list(model.children()) == [model["a"], model.z]
    assert (model.name, model.a.name, model.z[2].name, model.a.W.name) == (None, "a", "1", "W")
    assert (model._children, model._params) == ({"a", "z"}, {"scale"})
    assert (model.a._persistent, model.xp) == ({"mean", "calls"}, np)


def test_unshaped_parameters():
    model = Chain(lazy=Affine(None), shaped=Affine((2, 3)))
    assert [path for path, _ in model.namedparams(False)] == ["/shaped/W", "/shaped/b"]
    assert len(list(model.params(False))) == 2
    with pytest.warns(UserWarning, match="no shape yet"):
        assert model.count_params() == 12
    model.zerograds()
    assert model.lazy.W.grad is None and not model.shaped.W.grad.any()


def test_registration():
    link = Link(a=(2, 3), b=((2,), np.float64), c=4)
    link.add_param("d", 1, np.float16, initializer=Normal())
    link.outside = Parameter(0, 1)
    assert [(p.shape, p.dtype.name) for p in link.params()] == [
        ((2, 3), "float32"),
        ((2,), "float64"),
        ((4,), "float32"),
        ((1,), "float16"),
    ]
    del link.a
    link.b = None
    link.register_persistent("c")
    assert paths(link) == ["/d"]


def test_a_child_can_be_replaced_or_deleted():
    model = Model()
    model.a = abs
    assert paths(model) == ["/scale", *PATHS[3:]]
    del model.z
    assert ids(model.params()) == [id(model.scale)]


def assign_in_scope(link, name, value):
    with link.init_scope():
        setattr(link, name, value)


@pytest.mark.parametrize(
    "misuse, error, message",
    [
        (lambda: Affine().add_param("W"), AttributeError, "already has"),
        (lambda: Affine().add_persistent("W", 0), AttributeError, "already has"),
        (lambda: Affine().register_persistent("x"), AttributeError, "no attribute"),
        (lambda: setattr(Affine(), "W", X), TypeError, r"\.W\.array"),
        (lambda: Model().add_link("a", Affine()), AttributeError, "already has"),
        (lambda: Chain(f=abs), TypeError, "must be a Link"),
        (lambda: ChainList([Affine()]), TypeError, "Unpack"),
        (lambda: assign_in_scope(ChainList(), "a", Affine()), TypeError, "append"),
        (lambda: assign_in_scope(Link.__new__(Link), "a", 0), RuntimeError, "super"),
        (lambda: Sequential(3), TypeError, "got int"),
        (lambda: Sequential()(X), RuntimeError, "no layers"),
        (lambda: Affine().copy("deep"), ValueError, "'deep'"),
    ],
)
def test_misuse_is_explained(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_cleargrads():
    model = Model()
    model(X).backward()
    assert all(param.grad is not None for param in model.params())
    model.cleargrads()
    assert all(param.grad is None for param in model.params())


def test_a_shared_link_counts_once():
    def tied():
        link = Affine()
        return Chain(a=link, b=link)

    model, other = tied(), tied()
    other.a(X).backward()
    model.addgrads(other)
    assert (len(paths(model)), model.count_params(), model.a.b.grad) == (4, 2, 1)


@pytest.mark.parametrize("mode", ["share", "copy", "init"])
def test_copy(mode):
    model = Model()
    twin = model.copy(mode)
    assert (paths(twin), twin.a.name, model.a.copy(mode).name) == (PATHS, "a", None)
    assert (twin.z[0].W.array is model.z[0].W.array) == (mode == "share")
    assert (twin.a.mean is model.a.mean) == (mode == "share")
    assert (twin(X).item() == model(X).item()) == (mode != "init")
    twin(X).backward()
    assert all(p.grad is not None for p in twin.params())
    assert all(p.grad is None for p in model.params())
    twin.add_link("more", Affine())
    twin.a.add_param("more")
    twin.z.append(Affine())
    assert paths(model) == PATHS


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_link_in_training_can_be_cloned(clone):
    model = Model()
    optimizer = nnkit.optimizers.Adam().setup(model)
    optimizer.update(model, X)
    model.state = model(X)
    twin = clone(optimizer)
    for each in (optimizer, twin):
        each.alpha = 0.5
        each.update(each.target, X)
    assert twin.target(X).item() == model(X).item() != model.state.item()


@pytest.mark.parametrize("shape", [(1,), None])
@pytest.mark.parametrize("copy_persistent", [True, False])
def test_copyparams(shape, copy_persistent):
    source, model = Model(), Model(shape)
    source.z[2].mean += 1
    source.z[2].calls = 1
    model.copyparams(source, copy_persistent)
    assert model(X).item() == source(X).item()
    assert model.z[2].mean == model.z[2].calls == copy_persistent
    assert model.a.W.array is not source.a.W.array and model.a.mean is not source.a.mean


@pytest.mark.parametrize("last", [Affine((2,)), abs])
def test_a_refused_copyparams_changes_nothing(last):
    source, model = Model(), Model()
    source.z[2] = last
    before = model(X).item()
    with pytest.raises(ValueError, match="/z/1/W"):
        model.copyparams(source)
    assert model(X).item() == before


def test_repeat():
    block = Sequential(Affine(), abs)
    model = block.repeat(3)
    assert len({layer[0].W.item() for layer in [block, *model]}) == 4
    assert len(model.flatten()) == 6 and len(block.repeat(0)) == 0


def test_repeat_draws_anew_from_an_initializers_own_generator():
    link = Link()
    link.add_param("W", 1, initializer=Normal(rng=np.random.RandomState(0)))
    assert len({twin.W.item() for twin in link.repeat(3)}) == 3


def test_a_chain_list_is_a_list():
    a, b, c = Affine(), Affine(), Affine()
    links = ChainList(a)
    links.add_link(b)
    links.insert(0, c)
    assert (list(links), links[1:], links[-1]) == ([c, a, b], [a, b], b)
    del links[1]
    assert [link.name for link in links] == ["0", "1"] and a not in links
    with pytest.raises(TypeError):
        links[0] = abs
    assert links.pop() is b and list(links) == [c]


def test_sequential():
    model = Sequential(lambda a, b: (a + b, b), lambda a, b: a * b)
    assert model(Variable(X), X * 2).item() == 6
    model += Sequential(Affine(), abs, Affine())
    longer = model + Sequential(abs)
    assert (longer.count_by_layer_type("abs"), longer.count_by_layer_type("Affine")) == (2, 2)
    model.remove_by_layer_type("<lambda>")
    model.remove(model[0])
    assert (len(model), len(longer), paths(model)) == (2, 6, ["/0/W", "/0/b"])


def test_printing():
    assert str(Chain(s=Sequential(Affine(None), abs))).splitlines() == [
        "Chain(",
        "  (s): Sequential(",
        "    (0): Affine(W=None, b=None),",
        "    (1): abs,",
        "  ),",
        ")",
    ]


class Outer(nnkit.Chain):
    def __init__(self, inner):
        super().__init__(inner=inner)

    def __call__(self, x):
        return self.encode(x)

    def encode(self, x):
        return self.inner(x)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_an_error_names_its_layer_once(mode):
    blocks = nnkit.Sequential(L.Linear(3, 4), nnkit.Sequential(L.Linear(4, 4), L.Linear(5, 2)))
    with pytest.raises(ValueError, match="4 features") as caught:
        getattr(Outer(blocks), mode)()(np.ones((1, 3), np.float32))
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert str(error).splitlines()[1:] == ["In the layer /inner/1/1 (Linear)."]


def test_an_error_of_the_users_own_is_left_alone():
    def refuse(x):
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$"):
        Outer(nnkit.Sequential(refuse))(1)
