"""Checks that install the packages into new environments, as users would."""
