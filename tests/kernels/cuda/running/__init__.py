"""Tests that run the kernels: on a GPU if there is one, and in the simulator if that is switched on.

With neither they are not collected, and `test_simulator` runs them in a process of their own.
"""
