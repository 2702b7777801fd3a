"""Discovering releases, judging them against a baseline, gating them and rolling them back.

A verdict is built up in this order: `samples` reads runs, `measures` says which of them count,
`evidence` and `odds` weigh them, `verdict` decides, and `analysis` puts that into words.
`watch` does so in the background, and `releases` on request.
"""
