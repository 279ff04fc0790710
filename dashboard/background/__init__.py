"""This package runs periodic work: as Celery tasks, or without Redis in threads of `serve`."""
