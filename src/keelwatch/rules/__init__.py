"""The condition language, rule files, and the pure evaluation of rules."""
