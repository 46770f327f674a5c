"""What Chainer lets pass and its programs count on, where nnkit refuses it or knows better."""

from nnkit._base import configuration
from nnkit.compat._members import add
from nnkit.core import FunctionNode, Link, Parameter, Variable, backprop, debug

add(Link, _check_registered=lambda self, op: None)  # a link outside init_scope is just left out
add(Link, _refuse_variable=lambda self, name: None)  # so is a plain Variable inside it
add(Parameter, _end_loan=lambda self, keep: None)  # backward uses the weights as they are by then
add(backprop, _refuse_constant=lambda: None)  # backward from a constant does nothing
add(debug, _stops_at_infinity=False)  # debug mode looks only for NaN
add(configuration, _settings_to_carry=dict)  # each thread starts from the defaults

# Frozen parameters get gradients, and a result of constants has a creator.
add(Parameter, requires_grad=vars(Variable)["requires_grad"])
add(FunctionNode, _records_constants=True)

# A gradient that the program gives carries the loss scale already.
add(Variable, _scale_of_assigned=lambda self, gradient: self._loss_scale)
add(backprop, _seed_of=lambda y, scale: y._grad, _scaled=lambda given, scale: given)
