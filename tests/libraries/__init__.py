"""Checks against heavy libraries, which `make test-libraries` runs and `make test` does not collect."""
