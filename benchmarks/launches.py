"""Counts what one training step asks of a GPU. It needs none: see ``tests/hostcuda``.

Launches are those of kernels, and products the calls of cuBLAS. Waits are those before the loss is
read. Bytes count each operand of each call once, whatever a cache may save.
"""

import collections

import nnkit
from benchmarks import modern, nnkit_side
from benchmarks import runners as r
from benchmarks.race import NETS
from benchmarks.worker import random_array
from tests import hostcuda
from tests.hostcuda.counting import counting

PHASES = "forward", "backward", "update"
HEADINGS = ["Workload", "Ops", "Launches forward", "Backward", "Update", "Products", "Waits"]
HEADINGS += ["Transfers", "GB read", "GB written"]


def count_step(name: str, batch: int | None = None) -> dict[str, collections.Counter]:
    """Returns the counts of each phase of the second step."""
    workload, gpu = NETS[name], nnkit.get_device(0)
    shape = (batch or workload.gpu_batch, *workload.input_shape[1:])
    is_modern, phases = name in modern.MODERN, {}
    inputs = gpu.send(workload.inputs(shape) if is_modern else [random_array(shape)])
    targets = workload.targets(shape) if is_modern else modern.sample_labels(shape)
    net, loss_of, optimizer = nnkit_side.parts(workload)
    optimizer.setup(net.to_device(gpu))
    for _ in range(2):
        net.cleargrads()
        with counting() as phases["forward"]:
            loss = loss_of(*inputs, gpu.send(targets))
        with counting() as phases["backward"]:
            loss.backward()
        with counting() as phases["update"]:
            optimizer.update()
    return phases


def row(name: str, phases: dict[str, collections.Counter]) -> list[str]:
    whole = sum(phases.values(), collections.Counter())
    counts = [phases["forward"]["ops"], *(phases[phase]["launched"] for phase in PHASES)]
    counts += [whole["products"], whole["waits"], whole["h2d"] + whole["d2h"]]
    sizes = [r.figure(whole[kind] / 1e9) for kind in ("read_bytes", "written_bytes")]
    return [name, *(f"{count:,}" for count in counts), *sizes]


def main() -> None:
    parser = r.new_parser("launches", __doc__)
    r.add_workloads(parser, NETS)
    args = parser.parse_args()
    workloads = r.chosen_workloads(parser, args.workloads, NETS)
    if obstacle := hostcuda.obstacle():
        parser.error(f"{obstacle}.")
    hostcuda.install()
    results = {name: count_step(name) for name in workloads}
    print(r.markdown(HEADINGS, [row(*pair) for pair in results.items()]))
    r.save(args.json, {"workloads": results})


if __name__ == "__main__":
    main()
