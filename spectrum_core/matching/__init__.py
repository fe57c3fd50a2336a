"""Matching data to a trained model. Training derives a `Schema` from its data, and later data goes through `conform`.

`spectrum_core.known_data.KnownData` puts these steps together for a checkpoint.
"""
