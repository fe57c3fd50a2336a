"""The `spectrum-mdl` command."""
