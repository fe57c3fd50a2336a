from spectrum_studies.interventions import contrasts_of

__all__ = ["contrasts_of"]
