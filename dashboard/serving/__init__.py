"""What stands between the site and a platform: the server, proxies, probes and metrics."""
