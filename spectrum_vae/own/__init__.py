"""The neural VAE around a user's own encoder or decoder. docs/own-autoencoders.md gives the method."""
