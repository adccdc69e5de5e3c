"""What every Python driver is put through. The test passes the three ports as arguments.

A fourth argument says that the last port is the routed one.
"""

import faulthandler
import sys
from contextlib import contextmanager

import psycopg

# A driver that hangs fails with the place where it does.
faulthandler.dump_traceback_later(50, exit=True)

SOURCE_PORT, TARGET_PORT, PORT = map(int, sys.argv[1:4])
IS_ROUTED = len(sys.argv) > 4
SET = "SET CURRENT QUERY WAITFORDATA = "
COUNT = "SELECT count(*) FROM t"


def url(port=PORT):
    return f"postgresql://postgres@127.0.0.1:{port}/app"


source = psycopg.connect(url(SOURCE_PORT), autocommit=True)
target = psycopg.connect(url(TARGET_PORT))


@contextmanager
def lagging():
    """Commits a row on the source that cannot reach the target before the block ends."""
    with target.transaction():
        target.execute("LOCK TABLE t IN EXCLUSIVE MODE")
        source.execute("INSERT INTO t SELECT max(id) + 1 FROM t")
        yield


def times_out(read):
    if IS_ROUTED:
        count = read()
        while not isinstance(count, int):
            count = count[0]
        assert count == source.execute(COUNT).fetchone()[0], f"got the stale answer {count}"
        return
    try:
        count = read()
    except Exception as error:
        assert "TIMEOUT: Timeout for WAITFORDATA reached." in str(error), error
        codes = (getattr(getattr(error, "orig", error), a, None) for a in ("sqlstate", "pgcode"))
        assert "57W01" in (*codes, error.args[0]), repr(error)
    else:
        raise AssertionError(f"got the stale answer {count}")


def check(*forms, recover=lambda: None):
    """Each form counts the rows of t, with the register at the seconds that it is given.

    There are enough rounds for a driver to start using prepared statements.
    """
    for form in forms:
        print(form.__name__, flush=True)
        for _ in range(4):
            with lagging():
                times_out(lambda form=form: form(0.02))
                recover()
            assert form(30.0) == source.execute(COUNT).fetchone()[0]
