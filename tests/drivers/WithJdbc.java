import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;

/** Takes the ports of the source, the target and the proxy, and a word if that is the routed one. */
public final class WithJdbc {
    private static final String SET = "SET CURRENT QUERY WAITFORDATA = ";
    private static final String COUNT = "SELECT count(*) FROM t";

    private static Connection source;
    private static Connection target;
    private static Connection proxy;
    private static boolean isRouted;

    /** Counts the rows of t, with the register at the given seconds. */
    private interface Form {
        long count(double seconds) throws SQLException;
    }

    private WithJdbc() {}

    public static void main(String[] ports) throws SQLException {
        isRouted = ports.length > 3;
        source = connect(ports[0], "");
        target = connect(ports[1], "");
        target.setAutoCommit(false);
        for (String options : new String[] {"", "&autosave=always", "&preferQueryMode=simple"}) {
            proxy = connect(ports[2], options);
            checkAll();
            proxy.setAutoCommit(false);
            checkAll();
            proxy.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
            checkAll();
            require(proxy.isValid(20), "the health check hangs");
        }
        proxy = connect(ports[2], "&options=-c%20freshgate.waitfordata=0.02");
        timesOut(seconds -> first(proxy.createStatement().executeQuery(COUNT)));
    }

    private static void checkAll() throws SQLException {
        Form[] forms = {WithJdbc::ownCall, WithJdbc::oneString, WithJdbc::bound, WithJdbc::comment};
        for (Form form : forms) {
            // The second round finds its statements prepared on the server.
            for (int round = 0; round < 2; round++) {
                timesOut(form);
                long expected = first(source.createStatement().executeQuery(COUNT));
                require(form.count(30) == expected, "a stale answer");
                endTransaction();
            }
        }
    }

    private static long ownCall(double seconds) throws SQLException {
        proxy.createStatement().execute(SET + seconds);
        try (PreparedStatement read = proxy.prepareStatement(COUNT)) {
            read.setFetchSize(1);
            return first(read.executeQuery());
        }
    }

    private static long oneString(double seconds) throws SQLException {
        Statement both = proxy.createStatement();
        if (!both.execute(SET + seconds + "; " + COUNT)) {
            both.getMoreResults();
        }
        return first(both.getResultSet());
    }

    private static long bound(double seconds) throws SQLException {
        try (PreparedStatement set = proxy.prepareStatement(SET + "?")) {
            if (seconds < 1) {
                set.setDouble(1, seconds);
            } else {
                set.setBigDecimal(1, BigDecimal.valueOf(seconds));
            }
            set.execute();
        }
        return first(proxy.createStatement().executeQuery(COUNT));
    }

    private static long comment(double seconds) throws SQLException {
        String query = "/* waitfordata=" + seconds + " */ " + COUNT;
        return first(proxy.createStatement().executeQuery(query));
    }

    private static void timesOut(Form form) throws SQLException {
        target.createStatement().execute("LOCK TABLE t IN EXCLUSIVE MODE");
        source.createStatement().execute("INSERT INTO t SELECT max(id) + 1 FROM t");
        try {
            long count = form.count(0.02);
            long expected = first(source.createStatement().executeQuery(COUNT));
            require(isRouted && count == expected, "got the stale answer " + count);
        } catch (SQLException error) {
            require(!isRouted && "57W01".equals(error.getSQLState()), error.toString());
        }
        endTransaction();
        target.commit();
    }

    private static void endTransaction() throws SQLException {
        if (!proxy.getAutoCommit()) {
            proxy.rollback();
        }
    }

    private static Connection connect(String port, String options) throws SQLException {
        String url = "jdbc:postgresql://127.0.0.1:" + port + "/app?user=postgres&prepareThreshold=1";
        return DriverManager.getConnection(url + options);
    }

    private static long first(ResultSet rows) throws SQLException {
        rows.next();
        return rows.getLong(1);
    }

    private static void require(boolean condition, String complaint) {
        if (!condition) {
            throw new AssertionError(complaint);
        }
    }
}
