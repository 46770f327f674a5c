"""An array that remembers how it was computed."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from nnkit import _kernels, core
from nnkit._base.arrays import Array, Shape, is_gpu_array
from nnkit._base.checks import check_alike, check_alike_in_form, plain_array
from nnkit._base.devices import (
    HOST,
    Device,
    copy_of,
    copyto,
    device_of,
    get_device,
    get_gpu,
    on_device_of,
)
from nnkit._base.faults import before_handing_out, raise_found, unread
from nnkit._base.threads import Lock
from nnkit.core.array_methods import ArrayMethods
from nnkit.core.deferral import Deferred
from nnkit.core.exposure import expose
from nnkit.core.graph import VariableNode, functions_behind, nothing

if TYPE_CHECKING:
    from nnkit.core.function_node import FunctionNode
    from nnkit.core.transfer import Move

# NumPy functions whose results have no gradient to lose.
_HARMLESS = {np.shape, np.ndim, np.size, np.zeros_like, np.ones_like, np.argmax, np.argmin}
_HARMLESS |= {np.allclose, np.array_equal}
# NumPy functions that keep the graph, by calling the method of their name.
_METHODS = {np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std, np.any, np.all, np.cumsum}
_METHODS |= {np.cumprod, np.clip, np.reshape, np.ravel, np.squeeze, np.swapaxes}
# Where NumPy's functions that compute are written, as opposed to those that only convert.
_COMPUTING = ("fromnumeric", "function_base", "nanfunctions", "einsumfunc", "linalg")

_scaled: dict[int, Any] = {}  # the loss scale of each living gradient array that was read, by id
_joining = Lock()  # two threads must not give one variable two nodes


class Variable(ArrayMethods):
    """An array with a gradient, and a record of the functions that led to it.

    It has the operators and the usual methods of a NumPy array, and comparisons give masks.
    ``np.asarray``, ``float``, ``int`` and DLPack give its values without the graph. ``np.sum`` and
    the like call its methods. Others, such as ``np.exp``, would drop the gradient, and refuse it.

    Args:
        data: A NumPy or CuPy array, or None to give one later. It is not copied, unless its byte
            order is not the machine's.
        name: A name for messages and pictures of the graph.
        grad: The initial gradient, of the same shape and dtype.
        requires_grad: Whether to compute its gradient. Only floating-point arrays have one.

    >>> x = nnkit.Variable(np.array([3.0]))
    >>> (x * x).backward()
    >>> x.grad
    array([6.])
    """

    __slots__ = ("__dict__", "__weakref__", "_form", "_grad", "_node", "requires_grad")
    __array_priority__ = 200  # makes ``ndarray * Variable`` call our __rmul__

    name: str | None = None
    _augments = 0  # the id of the parameter from which an operator such as *= made it
    _is_handmade = False  # made by the constructor, and not by an op
    _loss_scale: float | None = None  # the factor that ``grad`` still carries
    _unrounded: Array = None  # on a float16 gradient of several passes: their sum in float32
    _truth: bool | str | None = None  # on some results of ``==``: their bool, or why there is none
    _anchor: Array = None  # set once it has moved or lost its array: see ``Move``

    def __init__(
        self,
        data: Array = None,
        *,
        name: str | None = None,
        grad: Array | None = None,
        requires_grad: bool = True,
    ) -> None:
        array: Any = data if data is None else self._accept(data)
        self._form: Any = array  # which may be deferred: read only its shape and dtype
        self._grad: Variable | None = None
        self._node: VariableNode | None = None  # made when the variable first joins a graph
        self.requires_grad = requires_grad and (array is None or array.dtype.kind == "f")
        self._is_handmade = True
        if name is not None:
            self.name = name
        if grad is not None:
            self.grad = grad

    @property
    def _array(self) -> Array:
        array = self._form
        if type(array) is Deferred:
            array = self._form = array.array()
        return array

    @_array.setter
    def _array(self, array: Array) -> None:
        self._form = array

    def _accept(self, value: Any) -> Array:
        return plain_array("Variable", value)

    def _initialized_array(self) -> Array:
        if self._array is None:
            raise ValueError(
                f"{type(self).__name__} {self.name or '(unnamed)'} has no array yet. Call its "
                f"link once, so that the shape is inferred, or assign to .array."
            )
        return self._array

    @property
    def array(self) -> Array:
        """The array, or None if there is none yet. Also known as ``data``.

        Assigning an array of another device takes the gradient and optimizer state there too.
        """
        if unread:
            before_handing_out()
        return expose(self._array)

    @array.setter
    def array(self, value: Array | None) -> None:
        self._set_array(None if value is None else self._accept(value))

    data = array

    def _set_array(self, array: Array | None) -> None:
        device = self.device if array is None else device_of(array)
        if array is None or device != self.device:
            move = core.transfer.Move(device)
            self._plan_belongings(move)
            move.commit()
        self._array = array
        if array is not None and self._node is not None:
            self._node.shape, self._node.dtype = array.shape, array.dtype
        grad = self._grad
        if grad is not None and (
            array is None or grad.shape != array.shape or grad.dtype != array.dtype
        ):
            self._grad = None

    @property
    def grad(self) -> Array:
        """The gradient, an array of the same shape and dtype, or None."""
        if unread:
            before_handing_out()
        if self._loss_scale is not None:
            self._hand_out_scaled()
        return None if self._grad is None else expose(self._grad._array)

    @grad.setter
    def grad(self, value: Array | None) -> None:
        self.grad_var = None if value is None else Variable(plain_array("Variable.grad", value))

    @property
    def grad_var(self) -> Variable | None:
        """The gradient as a Variable, which has a graph after ``enable_double_backprop``."""
        if self._loss_scale is not None:
            self._hand_out_scaled()
        return self._grad

    @grad_var.setter
    def grad_var(self, value: Variable | None) -> None:
        if value is not None:
            if not isinstance(value, Variable):
                raise TypeError(
                    f"Variable.grad_var: needs a Variable, got {type(value).__name__}. "
                    f"Assign an array to .grad instead."
                )
            array = value._initialized_array()
            check_alike("Variable.grad", "the gradient", array, self._initialized_array())
        if self._loss_scale is not None or _scaled:
            self._loss_scale = self._scale_of_assigned(value)
        self._grad = value

    def _hand_out_scaled(self) -> None:
        if self._grad is not None and id(array := self._grad._array) not in _scaled:
            _scaled[id(array)] = self._loss_scale
            weakref.finalize(array, _scaled.pop, id(array))

    def _scale_of_assigned(self, gradient: Variable | None) -> float | None:
        """An assigned gradient is the true one, unless it is, or may come from, a scaled one."""
        if gradient is None:
            return None
        if id(gradient._array) in _scaled:  # as in ``grad *= 2``
            return _scaled[id(gradient._array)]
        if self._grad is not None and self._loss_scale and id(self._grad._array) in _scaled:
            raise ValueError(
                f"Variable.grad: the gradient that you read carries the loss scale "
                f"{self._loss_scale:g}, and it is unknown whether the new one does. If so, write "
                f"it in place, as in x.grad[...] = new. If not, call x.cleargrad() first."
            )
        return None

    @property
    def shape(self) -> Shape:
        """The shape of the array."""
        return (self._form if self._form is not None else self._initialized_array()).shape

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the array."""
        return (self._form if self._form is not None else self._initialized_array()).dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return (self._form if self._form is not None else self._initialized_array()).ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return (self._form if self._form is not None else self._initialized_array()).size

    @property
    def xp(self) -> Any:
        """The module of the array: ``numpy`` or ``cupy``."""
        return self.device.xp

    @property
    def device(self) -> Device:
        """Where the array is, or where it will be made."""
        if type(self._form) is Deferred:
            return HOST
        return device_of(self._anchor if self._form is None else self._form)

    def to_device(self, device: Any) -> None:
        """Moves the array and the gradient to anything that ``nnkit.get_device`` takes.

        This changes the variable itself; ``F.copy`` makes a new one. Gradients still reach what
        it was computed from.
        """
        core.transfer.move_to(get_device(device), self)

    def to_gpu(self, device: Any = None) -> None:
        """``to_device`` for a GPU, by default the current one."""
        self.to_device(get_gpu("to_gpu", device))

    def to_cpu(self) -> None:
        """``to_device`` for the host."""
        self.to_device(-1)

    def _plan_move(self, move: Move) -> None:
        self._plan_belongings(move)
        if self._array is not None and self.device != move.device:
            move.later(self._become, move.variable(self))

    def _plan_belongings(self, move: Move) -> None:
        """Plans the move of all that has to be where the array is."""
        move.later(setattr, self, "_anchor", move.anchor)
        if self._grad is not None:
            move.later(setattr, self, "_grad", move.variable(self._grad))

    def _become(self, moved: Variable) -> None:
        self._array = moved._array
        if moved._node is not None:  # take its place in the graph, behind the copy
            self.node.get_variable_or_none = nothing
            self._node = moved._node
            self._node.get_variable_or_none = weakref.ref(self)

    @property
    def node(self) -> VariableNode:
        """This variable's place in the graph."""
        if self._node is None:
            node = self._new_node()
            with _joining.held:
                self._node = self._node or node
        return self._node

    def _new_node(self) -> VariableNode:
        return VariableNode(self, weakref.ref(self))

    @property
    def creator_node(self) -> FunctionNode | None:
        """The function that made this variable, or None for a leaf. Also known as ``creator``."""
        return None if self._node is None else self._node.creator_node

    creator = creator_node

    @property
    def rank(self) -> int:
        """The length of the longest path to it from a leaf of the graph."""
        return self.node.rank

    @property
    def label(self) -> str:
        """Its shape and dtype, for pictures of the graph."""
        return self.node.label

    def item(self) -> Any:
        """Returns the only element as a Python number."""
        raise_found()
        return self._initialized_array().item()

    def tolist(self) -> Any:
        """Returns the elements as nested lists of Python numbers."""
        raise_found()
        return self._initialized_array().tolist()

    def detach(self) -> Variable:
        """Returns a Variable on the same array, which has no graph and takes no gradient."""
        return wrap(expose(self._initialized_array()), None, False)

    def cleargrad(self) -> None:
        """Forgets the gradient."""
        self._grad = None

    def zerograd(self) -> None:
        """Sets the gradient to zeros. ``cleargrad`` is faster."""
        if self._array is not None:
            with on_device_of(self._array):
                self._grad = wrap(self.xp.zeros(self.shape, self.dtype))
            self._loss_scale = None

    def addgrad(self, var: Variable) -> None:
        """Adds the gradient of ``var``, if it has one, to this variable's, on any devices."""
        if var._grad is None:
            return
        gradient = var._grad._array
        if self._array is None:
            self._take_shape_of(var)
        check_alike_in_form("addgrad", "the gradient", gradient, self._array)
        if self._grad is None:
            total = copy_of(gradient, self.device)
        else:
            with on_device_of(self._array):
                held = self._grad_at_scale(var._loss_scale)._array
                total = _kernels.add(held, self.device.send_array(gradient))
        self._grad = wrap(total)
        self._loss_scale = var._loss_scale

    def _grad_at_scale(self, scale: float | None) -> Variable:
        """Returns the gradient as it would be with another loss scale."""
        assert self._grad is not None
        if scale == self._loss_scale:
            return self._grad
        return self._grad * ((scale or 1) / (self._loss_scale or 1))

    def copydata(self, var: Variable) -> None:
        """Copies the values of ``var``, from any device. If only one has an array, both get one."""
        if var._array is None:
            if self._array is None:
                return
            var._take_shape_of(self)
        if self._array is None:
            self.array = copy_of(var._array, self.device)
        elif var.shape != self.shape:
            raise ValueError(f"copydata: the source has shape {var.shape}, but needs {self.shape}.")
        else:
            self._before_write()
            copyto(self._array, var._array)

    def _before_write(self) -> None:
        """Called before the array is overwritten. Ops keep copies of a plain variable's."""
        expose(self._array)

    def _take_shape_of(self, other: Variable) -> None:
        self.array = self.device.send_array(np.full(other.shape, np.nan, other.dtype))

    def backward(
        self,
        retain_grad: bool = False,
        enable_double_backprop: bool = False,
        loss_scale: float | None = None,
    ) -> None:
        """Adds the gradient of this variable to ``grad`` of each leaf that it depends on.

        The pass starts from ``self.grad``, which for a single value defaults to 1.

        Args:
            retain_grad: Also set ``grad`` of the variables on the way, this one included.
            enable_double_backprop: Record the pass, so that ``grad_var`` can be differentiated.
            loss_scale: Multiply the starting gradient by this, so that small float16 gradients
                survive. Optimizers divide by it again.
        """
        core.backprop.backward_from(self, retain_grad, enable_double_backprop, loss_scale)

    def unchain(self) -> None:
        """Makes this variable a leaf: gradients stop here."""
        if self._node is not None:
            self._node.unchain()

    def unchain_backward(self) -> None:
        """Takes apart the whole graph behind this variable, as truncated backpropagation needs."""
        if self._node is not None:
            for function in functions_behind([self._node]):
                function.unchain()

    def __len__(self) -> int:
        return len(self._form if self._form is not None else self._initialized_array())

    def __float__(self) -> float:
        return float(self._only_element("float"))

    def __int__(self) -> int:
        return int(self._only_element("int"))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"Only a Variable of one integer is an index, got {self.label}.")
        return int(self.item())

    def __bool__(self) -> bool:
        if isinstance(self._truth, str):
            raise TypeError(self._truth)
        hint = " Write x.any() or x.all(), or test `x is not None`."
        return self._truth or bool(self._only_element("bool", hint))

    def __format__(self, spec: str) -> str:
        return format(self._only_element("format"), spec) if spec else str(self)

    def _only_element(self, op: str, hint: str = "") -> Any:
        if self.size != 1:
            raise TypeError(f"{op}: needs a Variable of one element, got shape {self.shape}.{hint}")
        return self.item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array: Any = expose(self._initialized_array())
        if is_gpu_array(array):
            raise TypeError(
                f"This Variable is on a GPU ({self.device}), and NumPy reads only the host's "
                f"memory. Use .array.get() for a copy on the host, or .array for CuPy."
            )
        if self.requires_grad and (name := _computing_caller()) is not None:
            _refuse_numpy(name)
        dtype = array.dtype if dtype is None else np.dtype(dtype)
        if copy is False and dtype != array.dtype:
            raise ValueError(f"A Variable of {array.dtype} cannot become {dtype} without a copy.")
        return array.astype(dtype, copy=bool(copy))

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func is np.transpose:
            return self.transpose(*args[1:], *([kwargs["axes"]] if "axes" in kwargs else []))
        if func in _METHODS and args and args[0] is self:
            kwargs = {key.removeprefix("a_"): x for key, x in kwargs.items()}  # clip's a_min
            return getattr(self, func.__name__)(*args[1:], **kwargs)
        given = [*args, *kwargs.values()]
        if func not in _HARMLESS and any(map(_may_hold_gradient, given)):
            _refuse_numpy(func.__name__)
        return func(*map(as_array, args), **{key: as_array(x) for key, x in kwargs.items()})

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        # Ufuncs end here. An __array_ufunc__ would also take ``ndarray += v`` from our __radd__.
        may_lose = not context or any(map(_may_hold_gradient, context[1]))
        if may_lose and array.dtype.kind != "b":
            _refuse_numpy(context[0].__name__ if context else "function")
        return array[()] if scalar else array

    def __dlpack__(self, **options: Any) -> Any:
        raise_found()
        array = expose(self._initialized_array())
        if min(array.strides, default=0) < 0:  # would abort PyTorch's process
            if options.get("copy") is False:
                raise BufferError("A reversed Variable cannot be exported without a copy.")
            array = copy_of(array)
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._initialized_array().__dlpack_device__()

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Copies and pickles are leaves: the graph stays behind."""
        raise_found()
        state: Any = super().__getstate__()
        slots = {name: value for name, value in state[1].items() if name != "_form"}
        return state[0], {**slots, "_array": expose(self._array), "_node": None}

    def __repr__(self) -> str:
        return self._format(", ")

    def __str__(self) -> str:
        return self._format(" ")

    def _format(self, separator: str) -> str:
        prefix = f"variable {self.name}(" if self.name else "variable("
        if self._array is None:
            return f"{prefix}None)"
        array = self._array if self.xp is np else HOST.send_array(self._array)
        if array.size == 0 and array.ndim > 1:
            return f"{prefix}[], shape={array.shape})"
        return f"{prefix}{np.array2string(array, separator=separator, prefix=prefix)})"

    __hash__ = object.__hash__  # by identity, whatever ``==`` gives


def _computing_caller() -> str | None:
    """Names the NumPy function, such as ``sum``, that is converting a list to compute with it."""
    frame: Any = sys._getframe(1).f_back
    name, module = None, ""
    while frame is not None and frame.f_globals.get("__name__", "").startswith("numpy."):
        name, module, frame = frame.f_code.co_name, frame.f_globals["__name__"], frame.f_back
    is_harmless = any(name == function.__name__ for function in _HARMLESS)
    return name if not is_harmless and any(part in module for part in _COMPUTING) else None


def _may_hold_gradient(obj: Any) -> bool:
    """Masks and integers have none, so NumPy may compute with them."""
    return obj.dtype.kind == "f" if isinstance(obj, Variable) else holds_variable(obj)


def _refuse_numpy(name: str) -> NoReturn:
    raise TypeError(
        f"NumPy's {name} would drop the gradient of a Variable. Use nnkit.functions to keep it "
        f"(or Python's sum, for a list), or pass the Variable's .array."
    )


_new = object.__new__


def wrap(array: Array, node: VariableNode | None = None, requires_grad: bool = True) -> Variable:
    """Makes a Variable of an array that needs no checks, at ``node`` of the graph."""
    variable = _new(Variable)
    variable._form = array
    variable._grad = None
    variable._node = node
    variable.requires_grad = requires_grad
    return variable


def as_variable(obj: Variable | Array) -> Variable:
    """Returns a Variable as it is, and an array as a Variable that needs no gradient."""
    if isinstance(obj, Variable):
        return obj
    return wrap(plain_array("as_variable", obj), None, False)


def holds_variable(obj: Any) -> bool:
    """Tells whether ``np.asarray(obj)`` would take the values of a Variable, without its graph."""
    if not isinstance(obj, list | tuple):
        return isinstance(obj, Variable)
    suspects = Variable | list | tuple  # long lists of numbers are common, so types come first
    may_hold = any(issubclass(kind, suspects) for kind in set(map(type, obj)))
    return may_hold and any(map(holds_variable, obj))


def as_array(obj: Variable | Array) -> Array:
    """Returns the array of a Variable, and anything else as it is."""
    if unread:
        before_handing_out()
    return expose(obj._array) if isinstance(obj, Variable) else obj
