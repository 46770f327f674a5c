"""Twenty steps of each optimizer and hook, in terms that nnkit and Chainer both understand."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_name("recorded.npz")
SHAPES = {"matrix": (3, 7), "scalar": ()}


@dataclass
class Case:
    optimizer: str
    options: dict = field(default_factory=dict)
    hooks: dict = field(default_factory=dict)  # the arguments of each, by its name

    def run(self, toolkit, dtype, to_device=None):
        """Returns the parameters and their state. All inputs are exact in float16."""
        rng = np.random.RandomState(0)

        def draw(shape, deviation):
            return np.asarray(rng.normal(0, deviation, shape), np.float16).astype(dtype)

        link = toolkit.Link()
        with link.init_scope():
            for name, shape in SHAPES.items():
                setattr(link, name, toolkit.Parameter(draw(shape, 0.1)))
        if to_device is not None:
            link.to_device(to_device)
        optimizer = getattr(toolkit.optimizers, self.optimizer)(**self.options)
        optimizer.setup(link)
        for name, arguments in self.hooks.items():
            optimizer.add_hook(getattr(toolkit.optimizer_hooks, name)(*arguments))
        rate = next(n for n in ("rho", "lr", "alpha") if n in optimizer.hyperparam.get_dict())
        own = link.scalar.update_rule.hyperparam
        setattr(own, rate, getattr(own, rate) * 0.75)

        for step in range(20):
            if step == 10:  # only a schedule tells the forms of momentum apart
                setattr(optimizer, rate, getattr(optimizer, rate) / 2)
            for name, shape in SHAPES.items():
                # Gradients that shrink, so that AMSGrad's maximum matters.
                getattr(link, name).grad = link.device.send(draw(shape, 0.8**step))
            optimizer.update()

        results = {}
        for name, param in link.namedparams():
            results[name] = param.array
            results |= {f"{name}/{key}": array for key, array in param.update_rule.state.items()}
        return results


def fading(xp, shape, dtype, hook, rule):
    """Stands in for noise, which the two toolkits draw in different ways."""
    return xp.full(shape, hook.eta / (1 + rule.t), dtype)


ADAM = dict(alpha=0.1, beta1=0.5, beta2=0.8, eps=0.01, eta=0.7)
BOUNDS = dict(final_lr=0.2, gamma=0.3)
OPTIONS = {
    "SGD": dict(lr=0.3),
    "MomentumSGD": dict(lr=0.1, momentum=0.5),
    "CorrectedMomentumSGD": dict(lr=0.1, momentum=0.5),
    "NesterovAG": dict(lr=0.1, momentum=0.5),
    "AdaGrad": dict(lr=0.1, eps=0.1),
    "AdaDelta": dict(rho=0.7, eps=0.01),
    "RMSprop": dict(lr=0.1, alpha=0.7, eps=0.1),
    "RMSpropGraves": dict(lr=0.1, alpha=0.7, momentum=0.5, eps=0.1),
    "Adam": ADAM,
    "AdamW": dict(ADAM, weight_decay_rate=0.05),
    "AMSGrad": ADAM,
    "AdaBound": ADAM | BOUNDS,
    "AMSBound": ADAM | BOUNDS,
}
HOOKS = {
    "WeightDecay": (0.3,),
    "Lasso": (0.2,),
    "GradientNoise": (0.5, fading),
    "GradientHardClipping": (-0.3, 0.6),
    "GradientClipping": (1.5,),
}
DECAYED = dict(ADAM | BOUNDS, weight_decay_rate=0.05)
CASES = {
    **{f"{name}-defaults": Case(name) for name in OPTIONS},
    **{name: Case(name, options) for name, options in OPTIONS.items()},
    "RMSprop-eps-inside": Case("RMSprop", dict(OPTIONS["RMSprop"], eps_inside_sqrt=True)),
    "Adam-amsgrad": Case("Adam", dict(DECAYED, amsgrad=True)),
    "Adam-adabound": Case("Adam", dict(DECAYED, adabound=True)),
    "Adam-amsbound": Case("Adam", dict(DECAYED, amsgrad=True, adabound=True)),
    **{name: Case("MomentumSGD", hooks={name: arguments}) for name, arguments in HOOKS.items()},
    "all-hooks": Case("Adam", ADAM, HOOKS),
}
