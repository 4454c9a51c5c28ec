"""`python -m tfpipe.gen_data` is `tfpipe gen-data`."""

import sys

from tfpipe.cli.app import main

if __name__ == "__main__":
    main(["gen-data", *sys.argv[1:]])
