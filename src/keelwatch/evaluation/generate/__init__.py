"""Makes scenarios from examples, a JSON Schema or stored runs."""
