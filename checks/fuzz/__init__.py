"""Feeds nnkit's file readers mutated files, under caps on memory and time. Run ``make fuzz``."""
