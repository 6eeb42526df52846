"""Settings, destinations and a site's own files."""
