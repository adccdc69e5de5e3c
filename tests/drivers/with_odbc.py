import pyodbc
from scenario import COUNT, PORT, SET, check, lagging, times_out

DRIVER = next(n for n in ("PostgreSQL Unicode", "PostgreSQL") if n in pyodbc.drivers())
DSN = f"Driver={{{DRIVER}}};Server=127.0.0.1;Port={PORT};Database=app;UID=postgres;CommLog=0"


def own_call(seconds):
    connection.execute(f"{SET}{seconds}")
    return len(connection.execute("SELECT id FROM t").fetchall())


def one_string(seconds):
    return connection.execute(f"{SET}{seconds}; {COUNT}").fetchall()[0][0]


def bound_value(seconds):
    connection.execute(f"{SET}?", seconds)
    return connection.execute(f"{COUNT} WHERE id > ?", 0).fetchall()[0][0]


def comment(seconds):
    return connection.execute(f"/* waitfordata={seconds} */ {COUNT}").fetchall()[0][0]


for fetching in ("UseDeclareFetch=0", "UseDeclareFetch=1;Fetch=3"):
    for autocommit in (True, False):
        print(fetching, autocommit)
        connection = pyodbc.connect(f"{DSN};{fetching}", autocommit=autocommit)
        check(own_call, one_string, bound_value, comment)
        connection.close()

connection = pyodbc.connect(f"{DSN};pqopt={{options='-c freshgate.waitfordata=0.02'}}")
with lagging():
    times_out(lambda: connection.execute(COUNT).fetchall())
