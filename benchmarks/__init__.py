"""nnkit against PyTorch. Each has ``python -m benchmarks.NAME --help``.

race: a training step of nine classic nets and eight modern ones. sweep: random convolution layers.
functions: every differentiable function. inference: ResNet-18 on one image. scaling: threads and
batch size. trainer: its cost over a plain loop. distributed: two ranks against one. report: tables
and chart.
"""
