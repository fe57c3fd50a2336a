"""A VAE's report as blocks of text, tables and plots."""
