import asyncio

import asyncpg
from scenario import COUNT, SET, check, lagging, times_out, url

run = asyncio.new_event_loop().run_until_complete
connection = run(asyncpg.connect(url()))


def own_call(seconds):
    run(connection.execute(f"{SET}{seconds}"))
    return run(connection.fetchval(COUNT))


def one_string(seconds):
    return run(connection.fetchval(f"{SET}{seconds}; {COUNT}"))


def bound_value(seconds):
    run(connection.execute(f"{SET}$1", seconds))
    return run(connection.fetchval(COUNT))


def bound_in_one_string(seconds):
    return run(connection.fetchval(f"{SET}$1; {COUNT} WHERE id > $2", seconds, 0))


def cursor(seconds):
    async def read():
        async with connection.transaction(isolation="serializable"):
            await connection.execute(f"{SET}$1", seconds)
            return len([row async for row in connection.cursor("TABLE t", prefetch=3)])

    return run(read())


async def open_pool(**options):
    return await asyncpg.create_pool(url(), min_size=1, max_size=1, **options)


def pooled(seconds):
    """The pool's reset, which reads no table, must neither sleep nor keep the value."""

    async def read():
        async with pool.acquire() as lent:
            assert await lent.fetchval("SHOW freshgate.waitfordata") == "0.0"
            await lent.execute(f"{SET}{seconds}")
            return await lent.fetchval(COUNT)

    return run(asyncio.wait_for(read(), 20))


pool = run(open_pool())
check(own_call, one_string, bound_value, bound_in_one_string, cursor, pooled)

# These refuse to run after any other statement of their implicit transaction.
run(connection.execute("CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'"))
run(connection.fetch("CALL commits()"))
run(connection.fetch("VACUUM t"))

pool = run(open_pool(server_settings={"freshgate.waitfordata": "0.02"}))
for _ in range(2):
    with lagging():
        times_out(lambda: run(pool.fetchval(COUNT)))
