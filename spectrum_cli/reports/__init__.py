"""The path from which the docs of release 0.1 import `patterns_picture`."""
