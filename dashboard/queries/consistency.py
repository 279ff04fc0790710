from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.db import connections, transaction


@contextmanager
def one_moment() -> Iterator[None]:
    """All queries inside see the same committed polls, and never half of one. For reading only."""
    connection = connections["default"]
    connection.ensure_connection()
    with ExitStack() as stack:
        if connection.in_atomic_block or getattr(connection.connection, "in_transaction", False):
            pass
        elif connection.vendor == "postgresql":
            stack.enter_context(transaction.atomic())
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        else:
            # Not `atomic`, which here begins IMMEDIATE and so would wait for a poll to commit.
            cursor = stack.enter_context(connection.cursor())
            cursor.execute("BEGIN DEFERRED")
            stack.callback(cursor.execute, "ROLLBACK")
        yield
