"""Small uses of Chainer's core. Run this with the oracle's Python to record ``core_results.json``.

Each line is a case. Its outcome is its last expression's value or its error's type, and the types of
its warnings.
"""

# ruff: noqa: E501, F401 (the cases use what looks unused)

import copy
import io
import json
import pickle
import threading
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

RESULTS = Path(__file__).with_name("core_results.json")

VARIABLES = """
x = V(ones(2), name="v"); x.debug_print()
x = V(ramp(4), name="v"); x.grad = ramp(4); x.debug_print()
x = V(ramp(4), name="v"); x.grad = 0 * ramp(4); x.debug_print()
V(name="v").debug_print()
V(name="v").summary(), V().summary().startswith("<variable at 0x")
x = V(ones(2)); x.layout, x.raw_array, x.as_layout(None).array, +x
x = V(ramp(24).reshape(1, 2, 3, 4), layout=layouts.CUDNN_CHANNEL_LAST_X); x.shape, x.raw_array.shape
x = V(ramp(6).reshape(1, 2, 3, 1)).as_layout(layouts.CUDNN_CHANNEL_LAST_X); x.layout, x.raw_array
x = V(ones(1, 2, 3, 4), layout=layouts.CUDNN_CHANNEL_LAST_W); layouts.get_raw_shape(x)
layouts.get_semantic_shape(ones(1, 2, 3, 4), assumed_layout=layouts.CUDNN_CHANNEL_LAST_X)
p = P(0, (1, 2, 3, 4), layout=layouts.CUDNN_CHANNEL_LAST_W); p.shape, p.raw_array.shape, p.layout
x = V(a := ones(2, 2).T); x.array is a, x.data is a, x.size, x.T.shape, x[0].shape
x = V(ones(2)); x.grad = g = ones(2); x.grad is g, x.grad_var.array is g
x = V(ones(2)); x.grad_var = g = V(ones(2)); x.grad_var is g
x = V(ones(2)); x.grad_var = V(ones(3))
x = V(ones(2)); x.node; x.array = np.ones(3); x.node.shape, x.node.dtype
x = V(ones(2)); x.addgrad(V(ones(2))); x.grad
x = V(ones(2), grad=(g := ones(2))); x.addgrad(V(ones(2), grad=ones(2))); x.grad
x = V(ones(2)); x.copydata(V(np.zeros(2))); x
x = V(); x.to_cpu(); x.to_device("@numpy"); x.cleargrad(); x.unchain(); x.unchain_backward(); x.name
x = copy.deepcopy(V(ones(2), name="a", requires_grad=False)); x.name, x.requires_grad
x = pickle.loads(pickle.dumps(V())); x.array
x = V(ones(2)); x.to_device("@other")
str(V(np.arange(2000.0))), repr(V(np.array([True]))), repr(V(whole(2), name="a"))
V(1)
V([1.0])
V(ones(2), unknown=1)
x = V(); x.xp is np, x.device.name, x.requires_grad, x.rank, x.creator, x.grad, x.node.shape
V().shape
V().dtype
V().ndim
len(V(ones()))
V(ones()).label, V(ones(2, 3)).label
x = V(ones(2)); x.grad = [1, 1]
x = V(ones(2)); x.grad = ones(3)
x = V(ones(2)); x.grad = np.ones(2)
x = V(ones(2)); x.grad = ramp(2); x.node.grad, x.node.grad_var, x.node.requires_grad
x = V(ones(2), requires_grad=False); x.node.requires_grad, (x * 2).requires_grad
x = V(ones(2), name="a"); x.node.name = "b"; x.name
x = V(ones(2)); x.retain_data(); n = x.node; del x; n.data, n.get_variable().array
x = V(ones(2)); x.retain_data(); x.array = ramp(2); x.node.data
x = V(ones(2)); x.zerograd(); x.grad
x = V(ones(2)); x.grad = g = ones(2); x.zerograd(); x.grad is g, g
x = V(ones(2)); x.grad_var = V(ones(2)) * 2; g = x.grad_var; x.zerograd(); g.creator, x.grad
x = V(ones(2)); x.grad = ones(2); x.array = None; x.array
x = V(ones(2)); y = copy.copy(x); y.array is x.array, y.node is x.node
x = V(ones(2), name="a"); x.grad = ramp(2); y = pickle.loads(pickle.dumps(x)); y, y.grad, y.name
x = V(ones(2)); x.grad = ramp(2); x.to_cpu(); x.to_device("@numpy"); x, x.grad
x = V(ones(2)); x.from_chx(); x
V(ones(2)).to_chx()
V(ones(2)).to_intel64()
V(ones(2)).chx_array
x = V(ones(2)); x.copydata(V(ramp(2))); x
V(ones(2)).copydata(V(ones(3)))
x = V(ones(2)); x.addgrad(V(ones(2), grad=ramp(2))); x.addgrad(V(ones(2), grad=ramp(2))); x.grad
str(V()), repr(V(name="a")), str(V(ramp(4).reshape(2, 2))), repr(V(ramp(4).reshape(2, 2), name="a"))
[(str(x), repr(x)) for x in (V(ones(0)), V(ones(0, 0)), V(ones(1, 0), name="a"), V(ones()))]
chainer.variable.variable_repr(V(ones(2))), chainer.variable.variable_str(V(ones(2)))
chainer.as_variable(ones(2)).requires_grad, chainer.as_array(V(ones(2))), chainer.as_array(None)
x = chainer.as_variable(None); x.array, x.requires_grad
V(ones(1)).item(), V(ramp(6)).reshape(2, 3).T.shape, V(ramp(6)).reshape((2, 3)).transpose(1, 0).shape
V(ramp(6).reshape(2, 3)).mean(axis=1), V(ramp(6)).mean(weights=ramp(6))
x = V(ramp(2)); x.__div__(2), (x + 1).__rdiv__(2)
"""

GRAPHS = """
x = V(ones(2)); f = Old(); y = f(x); y.creator is f, y.node.creator is f, y.creator_node is f.node
x = V(ones(2)); f = Old(); y = f(x) * 2; y.creator.inputs[0].creator is f, f.node.function is f
x = V(ones(2)); y = x * 2; y.creator = None; F.sum(y).backward(); y.creator_node, x.grad, y.grad
x = V(ones(2)); y = x * 2; f = y.creator; y.creator = None; y.creator = f; back(y); x.grad
x = V(ones(2)); y = Old()(x); f = y.creator_node; y.unchain(); y.creator_node = f; back(y); x.grad
x = V(); f = chainer.Function(); x.creator = f; x.creator is f, x.creator_node is f.node, x.rank
x = V(); f = Node(); x.creator_node = f; x.creator is f, x.rank
x = V(ones(2)); f = Old(); n = f.node; n.rank = 10; x.set_creator(f); x.creator is f, x.rank
x = V(ones(2)); f = Node(); f.rank = 3; x.set_creator_node(f); x.creator is f, x.rank
x = V(ones(2)); f = Node(); x.node.set_creator_node(f); x.node.set_creator(None); x.creator
f = Node(); f.inputs, f.outputs, f.rank, f.stack, f.label, f.lazy_grad_sum, f.is_elementwise
f = Node(); y, = f.apply((V(ones(2)),)); f.unchain(); f.inputs, f.outputs, y.creator
f = Old(); y = f(V(ones(2))); f.unchain(); f.inputs, y.creator
f = Node(); y, = f.apply((ones(2),)); f.input_layouts, f.output_layouts, f.chainerx_device
f = Node(); y, = f.apply([ones(2)]); y.requires_grad, y.creator is f, f.inputs[0].requires_grad
Node()(ones(2))
Node().apply((1.0,))
Node().forward_chainerx((ones(2),)) is chainer.Fallback
chainer.FunctionNode().apply((ones(2),))
chainer.Function()(ones(2))
Node(forward=lambda xs: xs[0]).apply((ones(2),))
Node(forward=lambda xs: [xs[0]]).apply((ones(2),))
Node(forward=lambda xs: (1.0,)).apply((ones(2),))
Node(forward=lambda xs: (V(xs[0]),)).apply((ones(2),))
Node(check_type_forward=lambda types: 1 / 0).apply((ones(2),))
Node(check_layout_forward=lambda xs: 1 / 0).apply((ones(2),))
f = Node(); y, = f.apply((ones(2),)); f.get_retained_inputs(), f.get_retained_outputs()
f = Keeping(); ys = f.apply((V(ones(2)), None)); ys, f.get_retained_inputs(), f.get_retained_outputs()
f = Keeping(); ys = f.apply((V(), V(ones(2)))); ys, f.output_data, [x.shape for x in f.inputs]
x = V(ramp(2)); back(Keeping().apply((None, x))[1]); x.grad
x = V(ramp(2)); chainer.grad([Keeping().apply((x, None))[0]], [x])
x = V(ramp(2)); y = Old(forward=lambda xs: (xs[0], None))(x); back(y[0]); y, x.grad
f = Keeping(); y = f.apply((V(ones(2)) * 2,)); f.inputs[0].data, f.outputs[0]().data
f = Node(); y = f.apply((V(ones(2)) * 2,)); f.inputs[0].data
x = V(whole(2)); x.requires_grad, (x * 2).requires_grad, V(whole(2), requires_grad=False).requires_grad
x = V(whole(2)); back(Node().apply((x,))[0]); x.grad
x = V(whole(2)); back(Old()(x)); x.grad
x = V(whole(4)); back(F.transpose(F.reshape(x, (2, 2)))[0]); x.grad
x = V(whole(2)); back(F.concat([F.identity(x), x], 0)); x.grad
x = V(whole(2)); back(x * 3 + x); x.grad
x = V(whole(2)); chainer.grad([F.identity(x)], [x])
x, t = V(ones(2, 2)), V(whole(2)); F.softmax_cross_entropy(x, F.flatten(t)).backward(); x.grad, t.grad
W, t = V(ones(2, 2)), V(whole(2)); back(F.embed_id(t, W)); W.grad, t.grad
x = V(whole(2)); back(F.cast(x, "f")); x.grad
x, c = V(ones(2)), V(np.array([True, False])); back(F.where(c, x, x * 2)); x.grad, c.grad
back(Node(backward=lambda i, g: (V(ones(3)),)).apply((V(ones(2)),))[0])
back(Node(backward=lambda i, g: (V(np.ones(2)),)).apply((V(ones(2)),))[0])
back(Node(backward=lambda i, g: g * 3).apply((V(ones(2)),))[0])
back(Old(backward=lambda x, g: (ones(3),))(V(ones(2))))
back(Old(backward=lambda x, g: (whole(2),))(V(ones(2))))
x = V(ones(2)); back(Old(backward=lambda x, g: (g[0] * np.sqrt(4),))(x)); x.grad
back(Old(backward=lambda x, g: ([1, 1],))(V(ones(2))))
x = V(ones(2)); back(Node(backward_accumulate=lambda i, g, held: (g[0] * 5,)).apply((x,))[0]); x.grad
x = V(ones(1)); (x * 2).backward(); x.grad
x = V(ones()); y = x * 2; y.backward(); x.grad, y.grad
x = V(ones()); y = x * 2; y.backward(retain_grad=True); x.grad, y.grad
x = V(ones(2)); y = x * 2; back(y); x.grad, y.grad
x = V(ones()); x.backward(); x.grad
x = V(ones()); (x * x).backward(loss_scale=4); x.grad
x = V(ones(2)); F.sum(Old()(x)).backward(enable_double_backprop=True); back(x.grad_var)
x = V(ones(2)); y = x * 2; y.grad = ones(2); chainer.backward([y]); x.grad, y.grad
x = V(ones(2)); y = x * 2; chainer.backward([y], [V(ramp(2))]); x.grad
x = V(ones(2)); y = x * 2; y.grad = ones(2); chainer.backward([y], [V(ramp(2))]); x.grad
x = V(ones(2)); y = Keeping().apply((x,))[0]; chainer.backward([y]); x.grad
x = V(ramp(2)); a, b = F.split_axis(x, 2, 0); a.unchain(); F.sum(a + b * 2).backward(); x.grad, a.grad
x = V(ramp(2)); a, b = F.split_axis(x, 2, 0); a.unchain(); chainer.grad([a + b * 2], [x])
x = V(ones(2)); y = x * 2; z = y * 3; z.unchain_backward(); z.creator, y.creator, z.rank
x = V(ones(2)); y = x * x * x; y.grad = ones(2); y.backward(enable_double_backprop=True); g = x.grad_var; x.grad_var = None; back(g); x.grad
x = V(ones()); (x * x).backward(); x.grad_var.creator, x.grad_var.requires_grad
x = V(ones()); y = x * 2; y.backward(); y.backward(); x.grad
x = V(ones(2)); y = x * 2; y.grad = g = ones(2); y.backward(retain_grad=True); y.grad is g
x = V(ones()); chainer.grad([x * 2], [x], loss_scale=4), chainer.grad([x * 2], [x], [V(ones())], loss_scale=4)
x = V(ones(2)); y = Keeping().apply((x, x))[0]; chainer.grad([y], [x], enable_double_backprop=True)[0].creator is None
f = Node(); f.apply((V(ones(2)), V(ones(2)))); f.backward_accumulate((0,), (V(ones(2)),), (V(ones(2)),))
f = Node(backward=lambda i, g: (g[0], None)); f.apply((V(ones(2)), V(ones(2)))); f.backward_accumulate((0, 1), (V(ones(2)),), (None, V(ramp(2))))
chainer.FunctionNode().backward((0, 1), (None,)), chainer.Function().backward((ones(1),), (ones(1),))
f = Old(forward=lambda xs: f.retain_inputs(()) or f.retain_outputs((0,)) or xs, backward=(m := mock.Mock(return_value=(None,)))); back(f(V(ones(2)))); m.call_args[0]
f = Old(); y = f(V(ones(2)) * 2); f.rank, y.rank, len(f.outputs), f.label, y.creator_node.label
y = Old(forward=lambda xs: (xs[0], xs[0]))(ones(2)); type(y).__name__, y[0].requires_grad
Old(forward=lambda xs: xs[0])(ones(2))
Old(forward=lambda xs: [xs[0]])(ones(2))
Node(forward=lambda xs: ()).apply((ones(2),))
Node(forward=lambda xs: (ones(2),)).apply(())
x = V(ones(2)); back(Node(backward=lambda i, g: [g[0]]).apply((x,))[0]); x.grad
x = V(ones(2)); back(Old(backward=lambda x, g: [g[0]])(x)); x.grad
under("debug", True, Node().apply, (whole(2),))
under("debug", True, back, Old(backward=lambda x, g: (g[0] * np.nan,))(V(ones(2))))
within(chainer.no_backprop_mode(), lambda: in_thread(lambda: (V(ones()) * 2).creator is None))
within(chainer.no_backprop_mode(), lambda: within(chainer.force_backprop_mode(), lambda: (V(ones()) * 2).rank))
m = chainer.no_backprop_mode(); [within(m, lambda: chainer.config.enable_backprop) for _ in "ab"]
m = chainer.using_config("train", False); [within(m, lambda: chainer.config.train) for _ in "ab"]
chainer.backward(V(ones(2)))
chainer.backward([ones(2)])
chainer.backward([V(ones(2)) * 2], [])
chainer.backward([V(ones(2)) * 2], V(ones(2)))
chainer.grad(V(ones()), [V(ones())])
chainer.grad([V(ones())], V(ones()))
x = V(ones()); chainer.grad([x * 2], [x], grad_outputs=V(ones()))
x = V(ones()); chainer.grad([x * 2], [x], grad_inputs=V(ones()))
x = V(ones()); chainer.grad([x * 2], [x], grad_outputs=[])
x = V(ones()); chainer.grad([x * 2], [x], grad_inputs=[])
x = V(ones()); chainer.grad([x * 2], [x, V(ones())], grad_inputs=[V(ones()), None], set_grad=True)
x = V(ones()); y = x * 2; chainer.grad([y * 3], [x], retain_grad=True), y.grad, x.grad
f = Node(); ys = under("debug", True, f.apply, (ones(2),)); len(f.stack) > 0
f = Old(); y = under("debug", True, f, ones(2)); len(f.stack) > 0
under("debug", True, Node().apply, (ones(2) * np.nan,))
under("debug", True, back, Node(backward=lambda i, g: (g[0] * np.nan,)).apply((V(ones(2)),))[0])
x = V(ones(2)); under("lazy_grad_sum", True, back, x * 2 + x + x); x.grad
y = under("enable_backprop", False, Node().apply, (V(ones(2)),))[0]; y.creator, y.requires_grad
f = Old(); f.add_hook(chainer.FunctionHook()); list(f.local_function_hooks)
f = Node(); h = Spy(); f.add_hook(h, "a"); back(f.apply((V(ones(2)),))[0]); f.delete_hook("a"); h.seen
h = Spy(); within(h, lambda: back(Old()(V(ones(2))))); h.seen
within(Spy(), lambda: list(chainer.get_function_hooks()))
within(Spy(), lambda: within(Spy(), list))
Node().add_hook(1)
Node().delete_hook("a")
f = Node(); f.add_hook(Spy()); f.add_hook(Spy())
"""

PARAMETERS = """
p = P(); p.array, p.is_initialized, p.update_rule, p.name
p = P(shape=(2,)); p, p.grad
p = P(1, (2,)); p.grad_var, p.node.shape
p = P(ramp(2)); p, p.grad, p.initializer is None
p = P(ramp(2), (2,)); p.grad
p = P(I.One("d")); p.initialize((2,)); p.array, p.grad, p.node.dtype
p = P(1); p.cleargrad(); p.initialize((2,)); p.grad
p = P(1); p.zerograd(); p.initialize((2,)); p.grad
p = P(1); n = p.node; p.initialize((2,)); n.shape, n is p.node
p = P(I.One("d")); p.dtype
p = P(1); under("dtype", np.float64, p.initialize, (2,)); p.dtype
p = P(1, (2,)); p.copydata(q := P(2)); p, q
p = P(1); p.copydata(P(2, (2,))); p
p, q = P(1), P(2, (2,)); q.grad = ramp(2); p.cleargrad(); p.addgrad(q); p.grad
p = P(1, (2,)); p.update_rule = mock.Mock(); p.update(); p.update_rule.update.call_count
p = P(1, (2,)); q = copy.copy(p); q.array is p.array, q.initializer is p.initializer
p = pickle.loads(pickle.dumps(P(1, (2,), "a"))); p, p.grad, p.name
P(1, 2).shape
"""

LINKS = """
a = Link(x=(2, 3), y=((2,), "d"), z=(None, "d"), w=None); a.x, a.y.array, a.y.grad, a.z, a.w
a = Link(); a.add_param("x", (2,), "d", I.One("d")); a.x.array, a.x.grad, a.x.name
a = Link(); a.add_param("x", initializer=ramp(2)); a.x.array
a = Link(x=2); a.add_param("x", 2)
a = Link(); a.add_persistent("x", 1); a.add_persistent("x", 1)
Link().register_persistent("x")
a = Link(x=2); del a.x; list(a.params())
a = Link(x=2); a.x = None; a.x
str(Link(x=2)), str(Chain(a=Link(), b=ChainList(Link(), Chain()))), str(ChainList())
list(Link().printable_specs), str(Printed()), str(Chain(a=Printed()))
Link.from_params()
Link()(1)
type("Mixed", (Link, type("Mixin", (), {"__call__": lambda self, x: x + 1})), {})()(1)
a = Link(); a.forward = abs; a(-1)
a = Link(x=((np.int64(2), 1), "d"), u=(None, "d")); a.u.initialize((1,)); a.x.shape, a.u.array, a.u.grad
a = Link(); a.add_param("x", initializer=(i := I.Zero())); a.x.initializer is i
a = Link(); a.add_param("x", (2,), initializer=3); a.x.array
a = Link(x=2); a.add_persistent("x", 1)
a = Link(x=2); a.register_persistent("x"); a._params, a._persistent
a = Link(); a.add_persistent("x", 1); within(a.init_scope(), lambda: setattr(a, "x", P())); a._params, a._persistent
within(Link.__new__(Link).init_scope(), list)
a = Link(x=2, y=None); b = copy.deepcopy(a); b.x, b.x.grad, b.y, b.x.name
a = Link(x=None); b = a.copy(); b.x.initialize((2,)); a.x.array
a = Link(x=2); a.x.update_rule = Rule(); a.disable_update(); a.update_enabled, a.x.update_rule.enabled
a, b = Link(x=None), Link(x=2); b.x.array[:] = 1; a.copyparams(b); a.x, a.x.grad
a, b = Link(), Link(); a.add_persistent("z", ones(2)); b.add_persistent("z", ramp(2)); a.copyparams(b, False); a.z
a, b = Link(), Link(); a.add_persistent("z", 1); b.add_persistent("z", [2]); a.copyparams(b); a.z, a.z is b.z
a = Link(x=2, y=None); [len(list(a.params(x))) for x in (True, False)], list(a.namedlinks(True))
a = ChainList(); within(a.init_scope(), lambda: setattr(a, "x", Link()))
a = ChainList(); within(a.init_scope(), lambda: setattr(a, "x", P())); list(dict(a.namedparams()))
a = ChainList(x := Link()); a.remove(x); x.name, len(a), x in a
a = ChainList(x := Link(), Link()); a.reverse(); x.name, a.clear(), len(a)
a = Chain(a=Link()); del a.a; list(a.children()), a._children
a = Link(); a.forward = abs; h = chainer.LinkHook(); h.forward_postprocess = m = mock.Mock(); within(h, lambda: a(-1)); x = m.call_args[0][0]; x.link is a, x.forward_name, x.args, x.kwargs, x.out, type(x).__name__ in repr(x)
a = Link(x=2); a.zerograds(); a.x.grad
a = Link(x=None); a.zerograds(); a.x.initialize((2,)); a.x.grad
a = Chain(a=Link(x=None)); a.cleargrads(); a.a.x.initialize((2,)); a.a.x.grad
a = Link(x=2); x, g = a.x.array, a.x.grad; a.to_cpu() is a, a.x.array is x, a.x.grad is g
a = Link(x=2); a.to_device("@numpy") is a, a.to_device(-1) is a, a.from_chx() is a, a.xp is np
Link(x=2).to_chx()
Link(x=2).to_intel64()
a = Link(x=2, y=None); b = a.copy(); b.x is a.x, b.x.array is a.x.array, b.x.grad, b.y, b.name
a = Link(x=2); b = a.copy("copy"); b.x.array is a.x.array, b.x.grad
a = Link(x=2); a.x.grad = ones(2); a.copy("init").x.grad
Link().copy("other")
a = Chain(a=Link(x=2)); b = a.copy(); b.a.name, b.a is a.a, ChainList(Link()).copy()[0].name
a = Link(x=2, y=None); a.count_params()
a = Link(x=2); a.update_enabled, a.within_init_scope, a.name
len(Link().repeat(0)), len(Link().repeat(-1)), len(Printed().repeat(2))
Link().repeat(2, "other")
a = Link(x=2); a.add_persistent("z", 1); s = mock.MagicMock(return_value=3); a.serialize(s); a.z, a.x
a = Link(x=None); a.serialize(mock.MagicMock(return_value=ramp(2))); a.x
a = Link(x=None); a.serialize(mock.MagicMock(return_value=None)); a.x
a = Chain(a=Link(x=2)); s = mock.MagicMock(); a.serialize(s); s["a"].call_args[0][0]
a = ChainList(Link(x=2)); s = mock.MagicMock(); a.serialize(s); s["0"].call_args[0][0]
a, b = Link(x=2), Link(x=2); b.x.array[:] = 1; a.copyparams(b); a.x
a, b = Link(x=2), Link(x=2); a.cleargrads(); b.x.grad = ones(2); a.addgrads(b); a.x.grad
a = Chain(a=Link()); a.add_link("a", Link())
Chain().add_link("a", 1)
Chain(a=Link())["b"]
a = Chain(a=Link(x=2), b=Chain(c=Link(y=1))); [n for n, _ in a.namedlinks()], dict(a.namedparams())
a = ChainList(Link(), Link()); a.insert(0, Link()); del a[1]; [x.name for x in a]
a = ChainList(Link(), Link()); a[0:1] = [Link(), Link()]; [x.name for x in a], type(a[:1]).__name__
a = ChainList(Link()); a["a"] = Link()
a = ChainList(); a += [Link()]; len(a), a.count(a[0]), a.index(a[0]), a.pop().name
isinstance(Link(), chainer.DeviceResident), issubclass(Chain, chainer.DeviceResident)
a = Chain(a=Link(x=2)); a.add_persistent("z", ones(1)); a.device_resident_accept(v := Visitor()); v.seen, a.z
r = Resident(); r.device.name, r.xp is np, r.to_device("@numpy") is r, r.to_cpu() is r, r.visits
r = Visited(); Chain(a=r).to_device("@numpy"); r.visits
r = Visited(); r.to_cpu(); r.visits
r = Moved(); Chain(a=r).to_device("@numpy"); r.moves
r = Moved(); Chain(a=r).to_cpu(); r.moves
a = Link(); a.add_hook(chainer.LinkHook()) is a, list(a.local_link_hooks)
Link().add_hook(1)
Link().delete_hook("a")
S()(1)
S(1)
S().append(1)
S(F.relu) + 1
s = S(F.relu); s += 1
s = S(F.relu); s += S(F.tanh); len(s), len(s + s)
s = S(F.relu); s[0] = 1
s = S(F.relu); s[3] = F.tanh
s = S(F.relu); s.insert(3, F.tanh); len(s)
s = S(F.relu); s.insert(-3, F.tanh); len(s)
S(F.relu).remove(F.tanh)
S(F.relu).index(F.tanh)
s = S(F.relu, F.tanh, F.relu); s.index(F.relu), s.index(F.tanh, None, None)
s = S(F.relu, Link()); s.pop(i=0) is F.relu, s.count(layer=F.relu), F.relu in s, s.clear(), len(s)
s = S(Link(), F.relu, Link()); del s[0]; [x.name for x in s.children()], len(s[:1])
s = S(Link(), F.relu); s.remove_by_layer_type("Link"); len(s), s.count_by_layer_type("relu")
s = S(Link(x=2), F.relu); t = s.copy(); t[0] is s[0], t[0].x.array is s[0].x.array, t[1] is F.relu
len(S(F.relu, F.tanh).repeat(3)), len(S(F.relu).repeat(0)), len(S(S(F.relu, F.relu)).flatten())
len(pickle.loads(pickle.dumps(S(Link(), F.relu))))
str(S()), str(S(Printed(), S(Link()), abs))
"""

SEEDS = """
a = reloaded(L.Linear(2, 3), L.Linear(None, 3)); a.W, np.random.rand()
a = reloaded(L.Convolution2D(2, 1, 1), L.Convolution2D(None, 1, 1)); a.W, np.random.rand()
a = reloaded(L.Linear(2, 3), L.Linear(2, 3)); a.W, np.random.rand()
a = reloaded(L.Linear(None, 3), L.Linear(None, 3)); a.W, np.random.rand()
a = reloaded(L.BatchNormalization(2), L.BatchNormalization(axis=0)); a.gamma, np.random.rand()
a = L.Linear(None, 3, nobias=True); under("dtype", "d", a, np.ones((1, 2))).dtype, a.W.dtype
a = L.Convolution2D(None, 1, 1, nobias=True); under("dtype", "d", a, np.ones((1, 2, 1, 1))).dtype, a.W.dtype
a = L.Linear(None, 3); under("dtype", "d", reloaded, L.Linear(2, 3), a).W.dtype
a = L.LayerNormalization(); under("dtype", "d", a, np.ones((1, 2))).dtype, a.gamma.dtype
a = L.BatchNormalization(axis=0); under("dtype", "d", a, ones(2, 2)).dtype, a.gamma.dtype
a = L.Linear(None, 3); a.copyparams(L.Linear(2, 3)); a.W, np.random.rand()
a = L.Linear(2, 3).copy("init"); a.W, np.random.rand()
a = reloaded(L.LSTM(1, 1), L.LSTM(None, 1)); a.upward.W, np.random.rand()
a = reloaded(Counting(), Counting()); a.calls, a.n
a = reloaded(Chain(a=Counting()), Chain(a=Counting())); a.a.calls
"""

OPTIMIZERS = """
o = sgd(); r = o.target.x.update_rule; r._state = {}; r.init_state(o.target.x); r.state, r._state
o = sgd(); o.update(); r = o.target.x.update_rule; r.state["v"] = v = ramp(2); o.update(); v
o = sgd(); o.target.x.array = w = np.frombuffer(bytearray(8), "f"); o.update(); w
o = chainer.optimizers.AMSGrad().setup(Link(x=2)); r = o.target.x.update_rule; r._state = {}; r.init_state(o.target.x); sorted(r.state)
o = sgd(); o.add_hook(lambda o: o.target.cleargrads(), "a"); o.update(); o.target.x
o = sgd(); o.target.x._loss_scale = 4; o.update(); o.target.x
o = sgd(); o.update(); p = pickle.loads(pickle.dumps(o)); p.update(); p.target.x, p.t
o = sgd(); o.add_hook(chainer.optimizer.WeightDecay(1)); pickle.loads(pickle.dumps(o)).t
o = chainer.Optimizer().setup(Link(x=2)); o.add_hook(h := mock.MagicMock(timing="pre"), "a"); o.call_hooks(); h.call_args[0][0]
o = sgd(); o.target, o.t = None, 3; o.setup(Link()) is o, o.t, o.epoch
o = sgd(); o.new_epoch(); o.epoch, o.use_auto_new_epoch
sgd().new_epoch(auto=True)
o = sgd(); o.use_auto_new_epoch = True; o.new_epoch(auto=True); o.epoch
o = sgd(); o.use_auto_new_epoch = True; o.new_epoch()
chainer.Optimizer().add_hook(len)
chainer.Optimizer().setup(1)
chainer.Optimizer().setup(Link()).update()
o = sgd(); o.check_nan_in_grads(); o.update_loss_scale(); o.is_safe_to_update()
o = sgd(); o.loss_scaling(); o.target.x.grad[0] = np.nan; o.check_nan_in_grads(); o.is_safe_to_update()
o = sgd(); o.loss_scaling(); o.check_nan_in_grads(); o.update_loss_scale(); o._loss_scale
o = sgd(); o.loss_scaling(scale=4.0); o._loss_scale, sgd()._loss_scale
sgd().add_hook(1)
sgd().add_hook(len, timing="other")
o = sgd(); o.add_hook(len); o.add_hook(len)
sgd().remove_hook("a")
o = sgd(); h = mock.Mock(timing="post", call_for_each_param=False); o.add_hook(h, "a"); o.call_hooks("post"); h.call_count
sgd().call_hooks("other")
o = sgd(); o.add_hook(mock.MagicMock(), "a"); o.update(); o.t
o = sgd(); o.use_cleargrads(False); o.update(lambda: F.sum(o.target.x)); o.target.x
o = sgd(); o.target.cleargrads(); o.reallocate_cleared_grads(); o.target.x.grad
o = chainer.GradientMethod(); o.create_update_rule = mock.MagicMock; o.setup(Link(x=2)).update(); o.target.x.update_rule.update.call_count
r = Rule(); r.state, r.t, r.enabled, r.is_elementwise, repr(r.hyperparam)
r = Rule(); r.update_core_cpu = mock.Mock(); r.update(V(ones(2), grad=ones(2))); r.update_core_cpu.call_count, r.t, r.state
r = Rule(); r.update_core = mock.Mock(); r.update(V(ones(2))); r.update_core.call_count, r.t
r = Rule(); r.update_core = mock.Mock(); r.update(P()); r.update_core.call_count, r.t
r = Rule(); r.enabled = False; r.update(V(ones(2), grad=ones(2))); r.t
Rule().update(V(ones(2), grad=ones(2)))
r = Rule(); r.update_core = mock.Mock(); r.add_hook(h := mock.MagicMock()); r.update(V(ones(2), grad=ones(2))); h.call_count
r = Rule(); r.update_core = mock.Mock(); r.add_hook(h := mock.MagicMock(), "a"); r.remove_hook("a"); r.update(V(ones(2), grad=ones(2))); h.call_count
Rule().add_hook(1)
Rule().add_hook(Link())
Rule().add_hook(Nameless())
Rule().add_hook(len, timing="other")
r = Rule(); r.add_hook(len); r.add_hook(len)
Rule().remove_hook("a")
a = Hyper(); a.x = 1; b = Hyper(a); b.y = 2; repr(b), b.get_dict(), b.parent is a, copy.deepcopy(b).x
Hyper().x
[type(getattr(chainer.optimizer, n)(1)).__name__ for n in ("WeightDecay", "GradientClipping", "Lasso")]
"""

DEVICES = """
d = chainer.get_device("@numpy"); [isinstance(d, k) for k in (B.ChainerxDevice, B.Intel64Device, B.GpuDevice, B.CpuDevice)]
issubclass(B.ChainerxDevice, B.Device), B.Intel64Device is chainer.backends.intel64.Intel64Device
B.Intel64Device()
B.ChainerxDevice.from_array(ones(2)), B.Intel64Device.from_array(ones(2)), B.GpuDevice.from_array(ones(2))
B.from_chx(ones(2)), B.from_chx([None, ones(1)])
isinstance(ones(2), (intel64.mdarray, chainerx.ndarray)), intel64.is_ideep_available()
intel64.should_use_ideep(">=auto"), intel64.inputs_all_ready((ones(2, 2),))
intel64.check_ideep_available()
[isinstance(1, k) for k in (cuda.Stream, cuda.Event)]
chainer.get_device("@intel64")
chainer.get_device("native:0")
chainer.get_device("@other")
chainer.get_device("@numpy:0")
chainer.get_device("")
chainer.get_device(None)
chainer.get_device(np)
chainer.get_device(1.0)
chainer.get_device("-1").name, chainer.get_device(np.int8(-1)).name
d = B.CpuDevice(); str(d), repr(d), d == B.CpuDevice(), d != 1, d.supported_array_types == (np.ndarray,)
within(B.CpuDevice(), list)
within(chainer.using_device("@numpy"), list)
d = B.CpuDevice(); d.send([ones(1), None]), d.send((1.0,)), d.send(np.float32(1)), d.is_array_supported(ones(1))
B.CpuDevice().send(V(ones(2)))
B.CpuDevice.from_array(np.float32(1)), B.CpuDevice.from_array(None)
B.get_device_from_array().name, B.get_device_from_array(None, ones(1)).name, B.get_array_module(V(ones(1)), 1) is np
B.copyto(a := ones(2), ramp(2)); a
B.copyto(None, ones(2))
B.copyto(ones(2), None)
cuda.get_device(None) is cuda.DummyDevice
cuda.get_device_from_id(None) is cuda.DummyDevice, cuda.get_device_from_id(-1).id, cuda.get_device_from_array(ones(1)).id
cuda.DummyDeviceType() == cuda.DummyDeviceType(), cuda.DummyDeviceType() != cuda.DummyDeviceType(), cuda.DummyDevice == 1
cuda.to_cpu(None), cuda.to_cpu([ones(1), None]), cuda.to_cpu(1.0), cuda.to_cpu((np.int32(1),))
cuda.to_cpu(V(ones(2)))
cuda.fuse()(abs)(-1), cuda.fuse(abs)(-1), cuda.clear_memo()
chainer.get_array_types()[0], chainer.get_cpu_array_types(), chainer.is_arrays_compatible([ones(1), None])
chainer.should_use_cudnn("==always"), chainer.get_compute_mode()
chainer.get_dtype(), chainer.get_dtype("d"), chainer.get_dtype(chainer.mixed16), repr(chainer.mixed16)
chainer.get_dtype(chainer.mixed16, map_mixed16="f"), chainer.get_dtype("e", map_mixed16="f")
under("dtype", chainer.mixed16, lambda: (chainer.get_dtype(), chainer.get_dtype(None, "f"), P(1, 2).dtype))
within(chainer.DebugMode(True), chainer.is_debug), chainer.is_debug()
g = C.GlobalConfig(); g.a = 1; c = C.LocalConfig(g); c.b = 2; c.a, c.b, hasattr(g, "b"), hasattr(chainer.config, "a")
g = C.GlobalConfig(); g.a = 1; c = C.LocalConfig(g); c.a = 2; del c.a; c.a
g = C.GlobalConfig(); g.a = 1; c = C.LocalConfig(g); c.a = 2; in_thread(lambda: c.a)
g = C.GlobalConfig(); g.a = g.long = 1; c = C.LocalConfig(g); c.a = c.b = 2; shown(g), shown(c)
g = C.GlobalConfig(); g.a = 1; c = C.LocalConfig(g); within(chainer.using_config("a", 2, c), lambda: c.a), c.a
C.LocalConfig(C.GlobalConfig()).a
isinstance(chainer.config, C.LocalConfig), isinstance(chainer.global_config, C.GlobalConfig)
[["train", "True"] in map(str.split, shown(c).splitlines()) for c in (chainer.config, chainer.global_config)]
under("mine", 1, lambda: chainer.config.mine), hasattr(chainer.config, "mine")
issubclass(chainer.warnings.PerformanceWarning, Warning)
"""

GROUPS = {
    "variables": VARIABLES,
    "graphs": GRAPHS,
    "parameters": PARAMETERS,
    "links": LINKS,
    "seeds": SEEDS,
    "optimizers": OPTIMIZERS,
    "devices": DEVICES,
}
CASES = [line for group in GROUPS.values() for line in group.strip().splitlines()]


def ones(*shape):
    return np.ones(shape, np.float32)


def ramp(size):
    return np.arange(size, dtype=np.float32)


def whole(size):
    return np.arange(size, dtype=np.int32)


def back(y):
    y.grad = np.ones(y.shape, y.dtype)
    y.backward()


def within(context, function):
    with context:
        return function()


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results


def shown(config):
    config.show(file := io.StringIO())
    return file.getvalue()


class Nameless:
    def __call__(self, *args):
        pass


def names():
    """What the cases may use. It imports ``chainer``."""
    import chainer
    import chainer.functions as F
    import chainer.links as L
    import chainerx
    from chainer import Chain, ChainList, Link
    from chainer.backends import cuda, intel64

    class Node(chainer.FunctionNode):
        def __init__(self, **methods):
            vars(self).update(methods)

        def forward(self, xs):
            return (xs[0] * 2,)

        def backward(self, indexes, gys):
            return (gys[0] * 2,)

    class Old(chainer.Function):
        def __init__(self, **methods):
            vars(self).update(methods)

        def forward(self, xs):
            return (xs[0] * 2,)

        def backward(self, xs, gys):
            return (gys[0] * 2,)

    class Keeping(chainer.FunctionNode):
        def forward(self, xs):
            self.retain_inputs(range(len(xs)))
            self.retain_outputs(range(len(xs)))
            return tuple(None if x is None else x + 1 for x in xs)

        def backward(self, indexes, gys):
            return [
                None if gy is None else gy * y for gy, y in zip(gys, self.get_retained_outputs())
            ]

    class Spy(chainer.FunctionHook):
        name = "Spy"

        def __init__(self):
            self.seen = []

        def added(self, function):
            self.seen.append(("added", type(function).__name__))

        def deleted(self, function):
            self.seen.append(("deleted", type(function).__name__))

        def forward_preprocess(self, function, in_data):
            if function.label in ("Old", "Node"):
                self.seen.append((type(function).__name__, in_data))

        def backward_postprocess(self, function, in_data, out_grad):
            self.seen.append((type(function).__name__, in_data, out_grad))

    class Printed(Link):
        printable_specs = (("size", 1), ("mode", "a"))

    class Counting(Link):
        calls, n = 0, 5

        def serialize(self, serializer):
            self.calls += 1
            self.n = serializer("n", self.n)

    class Moved(Link):
        moves = 0

        def to_cpu(self):
            self.moves += 1

    class Visits:
        visits = 0

        def device_resident_accept(self, visitor):
            super().device_resident_accept(visitor)
            self.visits += int(visitor.visit_array(ones(1))[0])

    class Resident(Visits, chainer.DeviceResident):
        pass

    class Visited(Visits, Link):
        pass

    class Visitor(chainer.device_resident.DeviceResidentsVisitor):
        def __init__(self):
            self.seen = []

        def visit_device_resident(self, resident):
            self.seen.append(type(resident).__name__)

        def visit_array(self, array):
            return array + 1

        def visit_variable(self, variable):
            self.seen.append(variable.name)

    def under(name, value, function, *args):
        with chainer.using_config(name, value):
            return function(*args)

    def reloaded(source, target):
        chainer.serializers.save_npz(file := io.BytesIO(), source)
        file.seek(0)
        chainer.serializers.load_npz(file, target)
        return target

    def sgd():
        link = Link()
        link.add_param("x", 2, initializer=1)
        link.x.grad = ones(2)
        return chainer.optimizers.MomentumSGD(0.5, 0.5).setup(link)

    short = {"V": chainer.Variable, "P": chainer.Parameter, "S": chainer.Sequential}
    short |= {"B": chainer.backend, "C": chainer.configuration, "I": chainer.initializers}
    short |= {"Rule": chainer.UpdateRule, "Hyper": chainer.optimizer.Hyperparameter}
    return globals() | locals() | short | {"layouts": chainer.memory_layouts}


def plain(value):
    if hasattr(value, "creator_node") and hasattr(value, "array"):
        return f"Variable({plain(value.array)})"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{np.round(value.astype(float), 5).tolist()}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(plain, value))}]"
    if isinstance(value, dict):
        return plain(list(value.items()))
    return repr(value.item() if isinstance(value, np.generic) else value)


def outcome(case, scope):
    *steps, last = case.split("; ")
    np.random.seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            exec("; ".join(steps), scope)
            is_statement = " = " in last or " += " in last
            result = plain((exec if is_statement else eval)(last, scope))
        except Exception as error:
            result = next(k.__name__ for k in type(error).__mro__ if k.__module__ == "builtins")
            scope["error"] = error
    return " ".join([result, *sorted({each.category.__name__ for each in caught})])


if __name__ == "__main__":
    RESULTS.write_text(
        json.dumps({case: outcome(case, names()) for case in CASES}, indent=0) + "\n"
    )
