"""The CPU versions of the kernels: layout, allocation and choice of algorithm."""
