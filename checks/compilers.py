"""Compiles the extensions with GCC and with Clang, optimized as for users. A warning is an error.

Then it runs the kernels' tests on Clang's build. Arguments go to pytest.
"""

import sys

from checks.native import Build

FLAGS = ["-Werror", "-Wsign-compare", "-fwrapv"]  # Python adds the last two to a user's build
GCC = Build("gcc", "gcc", "g++", FLAGS)
CLANG = Build("clang", "clang", "clang++", FLAGS)

if __name__ == "__main__":
    GCC.make(link=False)
    CLANG.make()
    CLANG.test([sys.executable], ["tests/kernels", "-n", "2", *sys.argv[1:]])
