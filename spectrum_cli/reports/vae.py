from spectrum_vae.page.patterns import patterns_picture

__all__ = ["patterns_picture"]
