"""OpenTelemetry traces and logs, translated into native events one request at a time."""
