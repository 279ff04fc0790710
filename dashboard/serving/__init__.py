"""This package connects Queuedeck to its platform: the web server, proxies, probes and metrics."""
