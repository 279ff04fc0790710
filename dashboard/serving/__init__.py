"""This package connects the site to its platform: the web server, proxies, probes and metrics."""
