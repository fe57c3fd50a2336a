"""The neural Spectrum VAE: an encoder network, and patterns that differ in kind. docs/vae.md gives the method."""
