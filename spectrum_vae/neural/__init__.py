"""The neural Spectrum VAE: an encoder network, and patterns that differ in kind. docs/neural.md gives the method."""
