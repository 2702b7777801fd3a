"""Noticing releases, judging them against a baseline, gating them and rolling them back."""
