"""Image files: decoding one, and data sets of those in a list or in class folders."""
