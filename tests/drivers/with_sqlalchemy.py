import time

from scenario import COUNT, SET, check, lagging, times_out, url
from sqlalchemy import create_engine, text


def own_call(seconds):
    with engine.connect() as connection:
        connection.execute(text(f"{SET}{seconds}"))
        return connection.scalar(text(COUNT))


def one_string(seconds):
    with engine.connect() as connection:
        return connection.scalar(text(f"{SET}{seconds}; {COUNT}"))


def bound_value(seconds):
    with engine.connect() as connection:
        connection.execute(text(f"{SET}:seconds"), {"seconds": seconds})
        return connection.scalar(text(COUNT))


for driver in ("psycopg2", "psycopg"):
    address = url().replace("postgresql", f"postgresql+{driver}")
    engine = create_engine(address, pool_pre_ping=True, pool_size=1)
    check(own_call, one_string, bound_value)

    # The ping comes next after this SET, and must not sleep.
    with engine.connect() as connection:
        connection.execute(text(f"{SET}30"))
    started = time.monotonic()
    engine.connect().close()
    assert time.monotonic() - started < 20

    options = {"options": "-c freshgate.waitfordata=0.02"}
    engine = create_engine(address, pool_pre_ping=True, connect_args=options)
    with lagging(), engine.connect() as connection:
        times_out(lambda: connection.scalar(text(COUNT)))
