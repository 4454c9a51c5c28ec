"""Iterates the train and val readers and reports memory growth: `tfpipe run --mode test_iterator`, with its options."""

import sys

from tfpipe.cli.app import main

if __name__ == "__main__":
    main(["run", "--mode", "test_iterator", *sys.argv[1:]])
