// The shapes of the API's answers. This file has types only, and is never loaded.

/** @typedef {{role: string, node: "leader" | "follower" | "replica", source: string, target: string, version: string}} Session */
/** @typedef {{state: string, lag_seconds: number, retained_wal_bytes: number, spool_bytes: number, error: string | null}} Status */
/** @typedef {{health: string, cause: string | null}} Fitness */
/** @typedef {{action: string | null, subject: string | null}} Fix The one command that mends something. */
/** @typedef {Fitness & {set: string, state: string, started: string, tables: number, lag_seconds: number, apply_order: string, origin: string, timing: string, interval: string | null, event: string | null}} ReplicationSet */
/** @typedef {Fitness & Fix & {table: string, target: string, set: string, state: string, applied_lsn: string | null, lag_seconds: number | null, error: string | null, key: string, loaded_rows: number | null, estimated_rows: number | null, waiting_for: string | null, refresh: string, history: string | null, columns: string | null, exclude_columns: string | null, where: string | null, distribute_by: string | null, reference: string}} Table */
/** @typedef {{table: string, schema: string, estimated_rows: number | null, estimated_bytes: number | null, unanalyzed: number, set: string | null, unfit: string | null, fit_with: string | null}} SourceTable */
/** @typedef {{table: string, parent: string}} SourcePart */
/** @typedef {{column: string, type: string}} SourceColumn */
/** @typedef {{table: string, root: string, target: string | null, target_has: string | null, history: string | null, history_has: string | null}} Newcomer */
/** @typedef {Fix & {pid: number | null, role: string, client: string, waited_seconds: number, waitfordata: number, tables: string, cause: string, remedy: string}} Waiter */
/** @typedef {Fix & {table: string | null, cause: string, remedy: string, kind: string}} Problem */
/** @typedef {{version: number, changed_at: string, column: string, type: string, nullable: string, key: string, change: string | null}} ColumnVersion */
/** @typedef {{table: string, result: string, rows: number | null, differences: number | null, keys: string, cause: string | null}} Verification */
/** @typedef {{kind: string, name: string, state: string, error: string | null}} FollowedObject */
/** @typedef {{role: string, server: string, size: number, clients: number, in_use: number, idle: number, pinned: number, waiting: number, longest_wait_seconds: number}} Pool */
/** @typedef {{server: string, role: string, state: string | null, lag_seconds: number | null, reads: number, share_percent: number | null, error: string | null}} Server */
/** @typedef {{reason: string, cause: string, reads: number}} Reason */
/** @typedef {{code?: string, message: string, detail?: string | null, hint?: string | null}} Diagnostic */

/**
 * @template Row
 * @typedef {{rows: Row[], total: number}} Rows
 */
/**
 * @template Row
 * @typedef {Rows<Row> & {warnings: string[], changed?: number}} Reply
 */

/**
 * @typedef {object} Overview What is null or missing is not in use.
 * @property {Session["node"]} node
 * @property {Status} status
 * @property {ReplicationSet[]} sets
 * @property {Rows<Table>} tables
 * @property {Table | null} table
 * @property {Record<string, number>} table_states
 * @property {Record<string, number> | null} [object_states]
 * @property {Rows<Problem>} problems
 * @property {Rows<Waiter>} waiters
 * @property {Rows<Pool> | null} pools
 * @property {Server[] | null} servers
 * @property {Reason[] | null} reasons
 * @property {"unknown" | "no_standby" | "survived" | "at_risk"} [failover]
 * @property {boolean} [has_citus]
 * @property {string} metrics
 */

/**
 * @typedef {object} Listings
 * @property {Overview} overview
 * @property {Reply<Table>} tables
 * @property {Reply<FollowedObject>} objects
 * @property {Reply<SourceTable>} source-tables
 * @property {Reply<SourcePart>} source-parts
 * @property {Reply<SourceColumn>} source-columns
 * @property {Reply<ColumnVersion>} schema-history
 */

export {};
