from spectrum_studies.verdicts import causal_verdict, factors_that_cancel, no_intervention

__all__ = ["causal_verdict", "factors_that_cancel", "no_intervention"]
