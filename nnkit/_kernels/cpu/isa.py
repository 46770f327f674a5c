"""Which instruction set the CPU kernels use."""

import os

from nnkit._ext import runtime as native

_ISA_CAPS = ("base", "avx2", "avx512", "amx")


def available_isas() -> list[str]:
    """Returns the instruction sets that this CPU can run, from the plainest up.

    A development build adds "wide": AVX-512's tile shapes, and an imitation of AMX, compiled for
    AVX2.
    """
    return native.instruction_sets()


def get_isa() -> str:
    return native.get_instruction_set()


def set_isa(name: str) -> None:
    if name not in available_isas():
        raise ValueError(f"This CPU runs the instruction sets {available_isas()}, not {name!r}.")
    native.set_instruction_set(name)


def _default_isa() -> str:
    cap = os.environ.get("NNKIT_ISA", "").strip().lower() or _ISA_CAPS[-1]
    if cap not in _ISA_CAPS:
        raise ValueError(f"NNKIT_ISA is {cap!r}. Unset it, or use one of {', '.join(_ISA_CAPS)}.")
    allowed = _ISA_CAPS[: _ISA_CAPS.index(cap) + 1]
    return [name for name in available_isas() if name in allowed][-1]


set_isa(_default_isa())
