"""Idioms that Chainer's later versions removed, and its habits that nnkit does not share."""
