"""The web UI, `/healthz` and `/metrics`."""
