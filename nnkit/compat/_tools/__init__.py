"""Updaters, data sets, test helpers and utilities that Chainer has and nnkit leaves out."""
