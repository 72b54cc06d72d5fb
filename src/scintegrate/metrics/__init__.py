"""Scores of integrations and matchings."""
