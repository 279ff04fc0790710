"""What runs when: Celery tasks, and the threads that stand in for them."""
