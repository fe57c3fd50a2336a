"""The same as `spectrum-mdl train-multiview`."""

import sys

from spectrum_cli.main import main

if __name__ == "__main__":
    main(["train-multiview", *sys.argv[1:]])
