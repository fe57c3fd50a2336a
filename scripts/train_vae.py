"""The same as `spectrum-mdl train-vae`."""

import sys

from spectrum_cli.main import main

if __name__ == "__main__":
    main(["train-vae", *sys.argv[1:]])
