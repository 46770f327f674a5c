"""Draws the race's chart and prints Markdown tables, from the files that `make bench-all` writes.

It reads race.json and, where they exist, race-avx2.json, sweep.json, sweep-avx2.json,
inference.json and scaling.json.
"""

import argparse
import itertools
import json
import statistics
import sys
from pathlib import Path

from benchmarks import inference, scaling
from benchmarks import runners as r

ROOT = Path(__file__).parent.parent
NAMES = "race", "race-avx2", "sweep", "sweep-avx2", "inference", "scaling"
COLOURS = "#1f6fb2", "#9cc3e4"
MEAN = "geometric mean"


def speeds_of(race: dict, ratio: str = "speed") -> dict[str, float]:
    """Each family's workloads, and then its mean."""
    speeds = {}
    for family, members in r.by_family(race["workloads"]).items():
        speeds |= {name: result[ratio] for name, result in members.items()}
        speeds[f"{family}, {MEAN}"] = r.mean_speed(members, ratio)
    return speeds


def setup_of(race: dict, runner: str = "nnkit") -> dict:
    return next(iter(race["workloads"].values()))["runners"][runner]


def has_tuned_peers(race: dict) -> bool:
    return any("+" in name for each in race["workloads"].values() for name in each["runners"])


def speed_table(race: dict, avx2: dict | None) -> str:
    rows = {name: ["", "", f"{speed:.2f}×"] for name, speed in speeds_of(race).items()}
    for name, result in race["workloads"].items():
        times = [r.figure(result["runners"][side]["ms"]) for side in ("nnkit", result["peer"])]
        rows[name][:2] = times
    headings = ["Workload", "nnkit ms", "PyTorch ms", "Speed"]
    columns = {"Over the fastest peer": speeds_of(race, "lead")} if has_tuned_peers(race) else {}
    columns |= {"Speed, both AVX2": speeds_of(avx2)} if avx2 else {}
    for heading, speeds in columns.items():
        headings.append(heading)
        for name, row in rows.items():
            row.append(f"{speeds[name]:.2f}×")
    return r.markdown(headings, [[name, *row] for name, row in rows.items()])


def memory_table(race: dict) -> str:
    parts = [f"{side} {part}" for side in ("nnkit", "PyTorch") for part in ("import", "training")]
    rows = [[name, *r.memory_figures(result)] for name, result in race["workloads"].items()]
    return r.markdown(["Memory, MB", *parts, "Training ratio"], rows)


def sweep_table(sweep: dict, title: str) -> str:
    kinds = {kind: [] for kind in ("all", "1-d", "2-d", "3-d", "dense", "grouped", "depthwise")}
    for result in sweep["layers"]:
        layer = result["layer"]
        grouping = "dense" if layer["groups"] == 1 else "grouped"
        if 1 < layer["groups"] == layer["inputs"] == layer["outputs"]:
            grouping = "depthwise"
        for kind in "all", f"{len(layer['size'])}-d", grouping:
            kinds[kind].append(result["speed"])
    summaries = statistics.geometric_mean, min, max
    rows = [
        [kind, str(len(speeds)), *(f"{summary(speeds):.2f}×" for summary in summaries)]
        for kind, speeds in kinds.items()
        if speeds
    ]
    return r.markdown([title, "Count", "Geometric mean", "Lowest", "Highest"], rows)


def tables(reports: dict[str, dict]) -> str:
    race = reports["race"]
    ours, theirs = setup_of(race), setup_of(race, r.PEERS[0])
    parts = [
        f"{race['cpu']}, {ours['isa'].upper()}, threads: {ours['threads']}. "
        f"nnkit {ours['version']}, PyTorch {theirs['version']}.",
        speed_table(race, reports.get("race-avx2")),
        memory_table(race),
    ]
    for name, title in ("sweep", "Random layers"), ("sweep-avx2", "Random layers, both AVX2"):
        if name in reports:
            parts.append(sweep_table(reports[name], title))
    for name, module in ("inference", inference), ("scaling", scaling):
        if name in reports:
            parts.append(module.tables(reports[name]))
    return "\n\n".join(parts)


def draw_chart(race: dict, avx2: dict | None, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    setup = setup_of(race)
    series = {f"Default ({setup['isa'].upper()})": speeds_of(race)}
    if avx2:
        series["Both held to AVX2"] = speeds_of(avx2)
    names = list(speeds_of(race))
    gaps = [1.4 if MEAN in above + name else 1 for above, name in itertools.pairwise(names)]
    places = [0, *itertools.accumulate(gaps)]  # the means stand a little apart
    figure = Figure(figsize=(7.5, 1.2 + 0.42 * len(names)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(series)
    for index, (label, speeds) in enumerate(series.items()):
        centres = [place - 0.4 + (index + 0.5) * height for place in places]
        values = [speeds[name] for name in names]
        bars = axes.barh(centres, values, height, label=label, color=COLOURS[index])
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.bar_label(bars, fmt="%.2f×", padding=3, fontsize=8, bbox=backing)
    axes.axvline(1, color="#333333", linewidth=1, linestyle="--", label="PyTorch")
    axes.set_yticks(places, names)
    for name, tick in zip(names, axes.get_yticklabels()):
        tick.set_fontweight("bold" if MEAN in name else "normal")
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_title("Speed of a training step, over PyTorch's", loc="left", fontweight="bold")
    axes.set_xlabel(f"Longer is faster. {race['cpu']}, threads: {setup['threads']}", fontsize=9)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    # With a fixed salt and no date, the same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "nnkit", "svg.fonttype": "none"}):
        figure.savefig(path, dpi=150, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    about = "of the JSON files (default: result)"
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "result", help=about)
    chart, about = ROOT / "docs/performance.svg", ".svg or .png (default: docs/performance.svg)"
    parser.add_argument("--chart", type=r.new_file, default=chart, metavar="FILE", help=about)
    args = parser.parse_args()
    if args.chart.suffix not in (".svg", ".png"):
        parser.error(f"--chart needs a name that ends in .svg or .png, got {args.chart}.")
    paths = {name: args.folder / f"{name}.json" for name in NAMES}
    reports = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    if "race" not in reports:
        parser.error(f"there is no {paths['race']}. `make bench-all` writes it.")
    race, avx2 = reports["race"], reports.get("race-avx2")
    if avx2 and avx2["workloads"].keys() != race["workloads"].keys():
        parser.error("race.json and race-avx2.json have different workloads. Race the same ones.")
    r.require_packages(parser, "matplotlib")
    print(tables(reports))
    draw_chart(race, avx2, args.chart)
    if missing := [paths[name].name for name in NAMES if name not in reports]:
        print(f"\nLeft out, since they are missing: {', '.join(missing)}", file=sys.stderr)
    print(f"\nThe chart is {args.chart}", file=sys.stderr)


if __name__ == "__main__":
    main()
