"""The `tonearm` command, with random weights of full size in place of every model's own."""

from functools import wraps

from tonearm.cli import main
from tonearm.contracts.checkpoint import LoadOptions


def install():
    check = LoadOptions.__post_init__

    @wraps(check)
    def make_random(options):
        object.__setattr__(options, "random_weights", True)
        check(options)

    LoadOptions.__post_init__ = make_random


if __name__ == "__main__":
    install()
    main()
