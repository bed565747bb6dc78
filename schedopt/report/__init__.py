"""Tables, charts and JSON."""
