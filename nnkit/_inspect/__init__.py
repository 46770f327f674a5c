"""Tools that look at a model: profile, summary, capture, graph drawing and gradient checks."""
