"""Slow checks that pass or fail: builds, accuracy, hard use, a GPU. Each has a make target."""
