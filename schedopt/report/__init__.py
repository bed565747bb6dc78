"""Tables, charts, HTML and JSON."""
