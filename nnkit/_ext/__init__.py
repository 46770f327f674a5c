"""The compiled kernels. Only ``nnkit._kernels.cpu`` calls them."""
