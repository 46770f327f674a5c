"""What hooks and ``capture`` see."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit.core.observers import watching

X = np.ones((2, 3), np.float32)


class Calls(nnkit.LinkHook):
    def __init__(self, name="calls", events=None):
        self.name, self.events = name, [] if events is None else events

    def added(self, link):
        self.events.append((self.name, "added", link))

    def deleted(self, link):
        self.events.append((self.name, "deleted", link))

    def forward_preprocess(self, args):
        self.events.append((self.name, "pre", args.link, len(args.args), args.kwargs))

    def forward_postprocess(self, args):
        self.events.append((self.name, "post", args.link, args.out.shape))


class OwnCall(nnkit.Link):
    def __call__(self, x, factor=1):
        return F.identity(x * factor)


class CallsSuper(L.Linear):
    def __call__(self, x, factor=1):
        return super().__call__(x * factor)


class Forward(nnkit.Link):
    def forward(self, x, factor=1):
        return self.helper(x * factor)

    def helper(self, x):
        return F.identity(x)


@pytest.mark.parametrize("make", [OwnCall, Forward, lambda: CallsSuper(3, 3)])
def test_each_call_is_seen_once_and_hooks_keep_their_order(make):
    link, events = make(), []
    link.add_hook(Calls("own", events))
    with Calls("all", events):
        link(X, factor=2)
    link.delete_hook("own")
    link(X)
    assert events == [
        ("own", "added", link),
        ("all", "added", None),
        ("all", "pre", link, 1, {"factor": 2}),
        ("own", "pre", link, 1, {"factor": 2}),
        ("all", "post", link, (2, 3)),
        ("own", "post", link, (2, 3)),
        ("all", "deleted", None),
        ("own", "deleted", link),
    ]
    assert not watching and not link._local_observers


def test_a_block_holds_for_its_thread_and_an_added_hook_for_all():
    link = L.Linear(3, 1).add_hook(own := Calls("own")).eval()
    with Calls() as block, ThreadPoolExecutor(1) as pool:
        pool.submit(link, X).result()
    assert (len(block.events), len(own.events)) == (2, 3)
    twin = pickle.loads(pickle.dumps(link))
    twin(X)
    assert len(twin._local_hooks["own"].events) == 5


def test_bad_hooks_are_refused():
    link = L.Linear(3, 1).add_hook(Calls())
    with pytest.raises(KeyError, match="already is a hook named calls"):
        link.add_hook(Calls())
    with pytest.raises(TypeError, match="needs a LinkHook, got FunctionHook"):
        link.add_hook(nnkit.FunctionHook())
    with pytest.raises(KeyError, match=r"no hook named other, only \['calls'\]"):
        link.delete_hook("other")


def test_a_hook_that_refuses_to_be_added_is_not_kept():
    class Refusing(Calls):
        def added(self, link):
            raise ValueError("refused")

    link, hook = L.Linear(3, 1), Refusing()
    for add in hook.__enter__, lambda: link.add_hook(hook):
        with pytest.raises(ValueError, match="refused"):
            add()
    link(X)
    assert not (hook.events or watching or link._local_observers)


def test_a_links_hook_replaces_a_blocks_of_the_same_name():
    link = L.Linear(3, 1).add_hook(own := Calls())
    with Calls() as block:
        link(X)
    assert [event[1] for event in block.events] == ["added", "deleted"]
    assert len(own.events) == 3


def test_a_dry_run_calls_only_the_links_own_hooks():
    link = L.Linear(3, 1).add_hook(own := Calls("own"))
    with Calls() as block:
        nnkit.summary(link, X)
    assert (len(block.events), len(own.events)) == (2, 3)


class Passes(nnkit.FunctionHook):
    def __init__(self):
        self.events = []

    def note(self, when, function, *groups):
        values = [[None if x is None else x.item() for x in group] for group in groups]
        self.events.append((when, function.label, *values))

    def forward_preprocess(self, function, in_data):
        self.note("before forward", function, in_data)

    def forward_postprocess(self, function, in_data):
        self.note("after forward", function, in_data)

    def backward_preprocess(self, function, in_data, out_grad):
        self.note("before backward", function, in_data, out_grad)

    def backward_postprocess(self, function, in_data, out_grad):
        self.note("after backward", function, in_data, out_grad)


class Scale(nnkit.FunctionNode):
    def forward(self, inputs):
        self.retain_inputs((1,))
        return (inputs[0] * inputs[1],)

    def backward(self, indexes, gys):
        return nnkit.as_variable(gys[0].array * self.get_retained_inputs()[0].array), None


@pytest.mark.parametrize("is_local", [False, True])
def test_a_function_hook_sees_both_passes(is_local):
    x, op, hook = nnkit.Variable(np.array([2.0])), Scale(), Passes()
    if is_local:
        (op.add_hook(hook).apply((x, np.array([3.0])))[0] + 1).backward()
    else:
        with hook, nnkit.profile():
            op.apply((x, np.array([3.0])))[0].backward()
    assert x.grad == 3
    assert hook.events == [
        ("before forward", "Scale", [2, 3]),
        ("after forward", "Scale", [2, 3]),
        ("before backward", "Scale", [None, 3], [1]),
        ("after backward", "Scale", [None, 3], [1]),
    ]


def test_a_hook_is_added_to_a_function_for_all_its_calls():
    class Double(nnkit.Function):
        def forward(self, inputs):
            return (inputs[0] * 2,)

        def backward(self, inputs, gys):
            return (gys[0] * 2,)

    x, double = nnkit.Variable(np.array([3.0])), Double().add_hook(hook := Passes())
    double(double(x)).backward()
    double.delete_hook("FunctionHook")
    double(x)
    assert hook.events[::2] == [
        ("before forward", "Double", [3]),
        ("before forward", "Double", [6]),
        ("before backward", "Double", [6], [1]),
        ("before backward", "Double", [3], [2]),
    ]


def test_capture_gives_gradients_of_nested_outputs():
    class Heads(nnkit.Link):
        def forward(self, x):
            return {"maps": [F.exp(x)]}

    with nnkit.capture(model := Heads(), "/") as outputs:
        y = F.sum(model(X)["maps"][0] * 2)
    np.testing.assert_array_equal(nnkit.grad([y], outputs["/"]["maps"])[0].array, 2 * X)


@pytest.mark.parametrize("needs_gradients", [True, False])
def test_capture_gives_an_output_and_its_gradient(needs_gradients):
    model = nnkit.Chain(body=nnkit.Sequential(L.Linear(3, 4), L.Linear(4, 1, initialW=5)))
    for param in model.params():
        param.requires_grad = needs_gradients
    with nnkit.capture(model, "body/0", "/body") as outputs:
        y = model.body(X)
    assert outputs["/body"] is y
    np.testing.assert_array_equal(outputs["body/0"].array, model.body[0](X).array)
    np.testing.assert_array_equal(nnkit.grad([y], [outputs["body/0"]])[0].array, np.full((2, 4), 5))
    with pytest.raises(ValueError, match="no link 'head', only /, /body, /body/0, /body/1"):
        nnkit.capture(model, "head").__enter__()


def test_capture_reaches_into_a_frozen_backbone():
    model, x = nnkit.models.resnet18(None).eval(), np.ones((1, 3, 32, 32), np.float32)

    def gradient():
        with nnkit.capture(model, "stages/3") as outputs:
            return nnkit.grad([model(x)[0, 0]], [outputs["stages/3"]])[0].array

    expected = gradient()
    model.freeze_backbone()
    assert expected.any()
    np.testing.assert_array_equal(gradient(), expected)
