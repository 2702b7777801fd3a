"""What the author of a rule uses to trust it: scenarios, backtests, and how each rule is doing."""
