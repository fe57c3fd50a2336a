"""The same as `spectrum-mdl measure`."""

import sys

from spectrum_cli.main import main

if __name__ == "__main__":
    main(["measure", *sys.argv[1:]])
