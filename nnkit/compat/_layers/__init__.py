"""Links, functions, models and distributions that Chainer has and nnkit leaves out."""
