"""The same as `spectrum-mdl compare`."""

import sys

from spectrum_cli.main import main

if __name__ == "__main__":
    main(["compare", *sys.argv[1:]])
