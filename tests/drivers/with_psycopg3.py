from decimal import Decimal

import psycopg
from psycopg_pool import ConnectionPool
from scenario import COUNT, SET, check, lagging, times_out, url

connection = psycopg.connect(url(), prepare_threshold=1)


def own_call(seconds):
    connection.execute(f"{SET}{seconds}")
    return connection.execute(COUNT).fetchone()[0]


def one_string(seconds):
    return connection.execute(f"{SET}{seconds}; {COUNT}").fetchall()[0][0]


def bound_value(seconds):
    connection.execute(f"{SET}%s", (seconds,))
    return connection.execute(COUNT).fetchone()[0]


def bound_in_one_string(seconds):
    values = (Decimal(str(seconds)), 0)
    return connection.execute(f"{SET}%b; {COUNT} WHERE id > %s", values).fetchone()[0]


def pipeline(seconds):
    with connection.pipeline():
        connection.execute(f"{SET}%t", (seconds,))
        cursor = connection.execute(COUNT)
    return cursor.fetchone()[0]


def copy_out(seconds):
    connection.execute(f"{SET}{seconds}")
    with connection.cursor().copy("COPY t TO STDOUT") as copy:
        return len(list(copy.rows()))


def repeatable_read(seconds):
    with connection.transaction():
        query = f"{SET}%s; {COUNT}"
        return connection.execute(query, (seconds,), prepare=False).fetchone()[0]


forms = (own_call, one_string, bound_value, bound_in_one_string, pipeline, copy_out)
check(*forms, recover=connection.rollback)
connection.commit()
connection.autocommit = True
check(*forms)
connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
check(repeatable_read)
assert connection.execute("VALUES CURRENT QUERY WAITFORDATA", binary=True).fetchone() == (30,)

options = {"options": "-c freshgate.waitfordata=0.02"}
with ConnectionPool(url(), kwargs=options, check=ConnectionPool.check_connection) as pool:
    with lagging(), pool.connection() as pooled:
        times_out(lambda: pooled.execute(COUNT).fetchone())
