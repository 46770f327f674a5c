"""Plain array code for NumPy and CuPy alike: the definition of each kernel."""
