"""One module for each agent framework. Each imports its framework, and nothing else does."""
