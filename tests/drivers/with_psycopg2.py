import psycopg2
from scenario import COUNT, SET, check, url

connection = psycopg2.connect(url())
cursor = connection.cursor()


def own_call(seconds):
    cursor.execute(f"{SET}{seconds}")
    cursor.execute(COUNT)
    return cursor.fetchone()[0]


def one_string(seconds):
    cursor.execute(f"{SET}{seconds}; {COUNT}")
    return cursor.fetchone()[0]


def bound_value(seconds):
    cursor.execute(f"{SET}%s; {COUNT} WHERE id > %s", (seconds, 0))
    return cursor.fetchone()[0]


def server_cursor(seconds):
    cursor.execute(f"{SET}%s", (seconds,))
    named = connection.cursor("named")
    named.execute(COUNT)
    count = named.fetchone()[0]
    connection.commit()
    return count


check(own_call, one_string, bound_value, server_cursor, recover=connection.rollback)
connection.autocommit = True
check(own_call, one_string, bound_value)
