-- The statements that create the object of kind $1 with the OID $2, without its owner, grants and
-- comments. NULL if it is gone. Spelling out a query locks its tables for a moment.
SELECT CASE $1::text
WHEN 'function' THEN pg_get_functiondef($2)
WHEN 'procedure' THEN pg_get_functiondef($2)
WHEN 'xmin' THEN (SELECT xmin::text FROM pg_proc WHERE oid = $2)
WHEN 'view' THEN (
    SELECT format('CREATE OR REPLACE VIEW %s%s AS %s', oid::regclass, ' WITH (' || (
        SELECT string_agg(format('%I = %L', option_name, option_value), ', ') FROM pg_options_to_table(reloptions)) || ')',
        rtrim(pg_get_viewdef(oid), ';'))
    FROM pg_class WHERE oid = $2 AND pg_get_viewdef(oid) IS NOT NULL)
-- Only its columns, as CREATE TABLE takes them.
WHEN 'materialized view' THEN (
    SELECT (SELECT concat(string_agg(
        format('%I %s', attname, format_type(atttypid, atttypmod)) || concat(' COLLATE ' || nullif(attcollation, 0)::regcollation),
        ', ' ORDER BY attnum)) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)
    FROM pg_class c WHERE oid = $2)
WHEN 'aggregate' THEN (
    SELECT format('CREATE OR REPLACE AGGREGATE %I.%I(%s) (%s)', nspname, proname,
        coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'), concat_ws(', ',
        'STYPE = ' || format_type(aggtranstype, NULL), 'SSPACE = ' || nullif(aggtransspace, 0),
        'INITCOND = ' || quote_literal(agginitval), 'MINITCOND = ' || quote_literal(aggminitval),
        'MSTYPE = ' || format_type(nullif(aggmtranstype, 0), NULL), 'MSSPACE = ' || nullif(aggmtransspace, 0),
        (SELECT string_agg(format('%s = %s.%I', word, f.pronamespace::regnamespace, f.proname), ', ' ORDER BY word)
            FROM (VALUES ('SFUNC', aggtransfn), ('FINALFUNC', aggfinalfn), ('COMBINEFUNC', aggcombinefn),
                ('SERIALFUNC', aggserialfn), ('DESERIALFUNC', aggdeserialfn), ('MSFUNC', aggmtransfn),
                ('MINVFUNC', aggminvtransfn), ('MFINALFUNC', aggmfinalfn)) step (word, oid) JOIN pg_proc f ON f.oid = step.oid),
        CASE WHEN aggfinalextra THEN 'FINALFUNC_EXTRA' END, CASE WHEN aggmfinalextra THEN 'MFINALFUNC_EXTRA' END,
        'FINALFUNC_MODIFY = ' || CASE aggfinalmodify WHEN 'r' THEN 'READ_ONLY' WHEN 's' THEN 'SHAREABLE' ELSE 'READ_WRITE' END,
        'MFINALFUNC_MODIFY = ' || CASE aggmfinalmodify WHEN 'r' THEN 'READ_ONLY' WHEN 's' THEN 'SHAREABLE' ELSE 'READ_WRITE' END,
        (SELECT format('SORTOP = OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = aggsortop),
        CASE aggkind WHEN 'h' THEN 'HYPOTHETICAL' END,
        'PARALLEL = ' || CASE proparallel WHEN 's' THEN 'SAFE' WHEN 'r' THEN 'RESTRICTED' ELSE 'UNSAFE' END))
    FROM pg_aggregate JOIN pg_proc p ON p.oid = aggfnoid JOIN pg_namespace n ON n.oid = pronamespace WHERE p.oid = $2)
-- Without its commutator and negator, which only the planner uses, and which would tie two operators together.
WHEN 'operator' THEN (
    SELECT format('CREATE OPERATOR %s.%s (%s)', oprnamespace::regnamespace, oprname, concat_ws(', ',
        format('FUNCTION = %s.%I', pronamespace::regnamespace, proname),
        'LEFTARG = ' || format_type(nullif(oprleft, 0), NULL), 'RIGHTARG = ' || format_type(oprright, NULL),
        'RESTRICT = ' || nullif(oprrest, 0)::regproc, 'JOIN = ' || nullif(oprjoin, 0)::regproc))
    FROM pg_operator o JOIN pg_proc p ON p.oid = oprcode WHERE o.oid = $2)
WHEN 'cast' THEN (
    SELECT format('CREATE CAST (%s AS %s) %s %s', format_type(castsource, NULL), format_type(casttarget, NULL),
        CASE castmethod WHEN 'f' THEN 'WITH FUNCTION ' || castfunc::regprocedure WHEN 'i' THEN 'WITH INOUT' ELSE 'WITHOUT FUNCTION' END,
        CASE castcontext WHEN 'i' THEN 'AS IMPLICIT' WHEN 'a' THEN 'AS ASSIGNMENT' END)
    FROM pg_cast WHERE oid = $2)
WHEN 'type' THEN (
    SELECT CASE typtype
        WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
            (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
        WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype, (SELECT string_agg(
            format('%I %s', attname, format_type(atttypid, atttypmod)) || concat(' COLLATE ' || nullif(attcollation, 0)::regcollation),
            ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped))
        WHEN 'r' THEN (SELECT format('CREATE TYPE %s AS RANGE (subtype = %s, multirange_type_name = %s%s)', t.oid::regtype,
            format_type(rngsubtype, NULL), rngmultitypid::regtype, ', collation = ' || nullif(rngcollation, 0)::regcollation)
            FROM pg_range WHERE rngtypid = t.oid)
        ELSE concat('CREATE DOMAIN ', t.oid::regtype, ' AS ', format_type(typbasetype, typtypmod),
            ' COLLATE ' || nullif(typcollation, 0)::regcollation, CASE WHEN typnotnull THEN ' NOT NULL' END)
        END
    FROM pg_type t WHERE oid = $2)
-- A check runs as whoever makes a value, which can be our role.
WHEN 'checks' THEN (
    SELECT concat(string_agg(format('DO %L', format($check$ BEGIN
        ALTER DOMAIN %s ADD CONSTRAINT %I %s;
        PERFORM FROM pg_constraint, regexp_matches(conbin::text, ' :(?:op)?funcid (\d+)', 'g') id, pg_proc p
        WHERE (contypid, conname) = (%1$L::regtype, %2$L) AND p.oid = id[1]::oid AND provolatile <> 'i';
        IF FOUND THEN RAISE 'not immutable'; END IF;
    EXCEPTION WHEN OTHERS THEN NULL; END $check$, contypid::regtype, conname, pg_get_constraintdef(oid))), '; ' ORDER BY conname))
    FROM pg_constraint WHERE contypid = $2 AND contype = 'c')
WHEN 'collation' THEN (
    SELECT format('CREATE COLLATION %s (%s)', oid::regcollation, concat_ws(', ',
        'provider = ' || CASE collprovider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
        'deterministic = ' || collisdeterministic,
        'locale = ' || quote_literal(coalesce(to_jsonb(l) ->> 'colllocale', to_jsonb(l) ->> 'colliculocale')),
        'rules = ' || quote_literal(to_jsonb(l) ->> 'collicurules'),
        'lc_collate = ' || quote_literal(collcollate), 'lc_ctype = ' || quote_literal(collctype)))
    FROM pg_collation l WHERE oid = $2)
WHEN 'text search dictionary' THEN (
    SELECT format('CREATE TEXT SEARCH DICTIONARY %s (TEMPLATE = %s.%I%s)', d.oid::regdictionary,
        tmplnamespace::regnamespace, tmplname, ', ' || dictinitoption)
    FROM pg_ts_dict d JOIN pg_ts_template t ON t.oid = dicttemplate WHERE d.oid = $2)
WHEN 'text search configuration' THEN (
    SELECT format('CREATE TEXT SEARCH CONFIGURATION %s (PARSER = %s.%I)', c.oid::regconfig, prsnamespace::regnamespace, prsname)
    FROM pg_ts_config c JOIN pg_ts_parser p ON p.oid = cfgparser WHERE c.oid = $2)
-- What makes any configuration of that name this one.
WHEN 'mappings' THEN (
    SELECT string_agg(format('ALTER TEXT SEARCH CONFIGURATION %s DROP MAPPING IF EXISTS FOR %I', c.oid::regconfig, alias)
        || CASE WHEN dictionaries IS NULL THEN '' ELSE
            format('; ALTER TEXT SEARCH CONFIGURATION %s ADD MAPPING FOR %I WITH %s', c.oid::regconfig, alias, dictionaries) END,
        '; ' ORDER BY tokid)
    FROM pg_ts_config c, ts_token_type(cfgparser), LATERAL (SELECT string_agg(mapdict::regdictionary::text, ', ' ORDER BY mapseqno)
        FROM pg_ts_config_map WHERE (mapcfg, maptokentype) = (c.oid, tokid)) m (dictionaries)
    WHERE c.oid = $2)
-- All of a function that can be replaced in place, up to its body. Its default arguments are code too.
WHEN 'heading' THEN (
    SELECT format('CREATE OR REPLACE FUNCTION %s.%I(%s) RETURNS %s', pronamespace::regnamespace, proname, (
        SELECT string_agg(concat_ws(' ',
            CASE mode WHEN 'o' THEN 'OUT' WHEN 'b' THEN 'INOUT' WHEN 'v' THEN 'VARIADIC' END,
            quote_ident(nullif(name, '')), type::regtype,
            CASE WHEN pg_get_function_arg_default(p.oid, place::int) IS NOT NULL THEN 'DEFAULT NULL' END), ', ' ORDER BY place)
        FROM unnest(coalesce(proallargtypes, proargtypes::oid[]), proargmodes, proargnames) WITH ORDINALITY a (type, mode, name, place)
        WHERE mode IS DISTINCT FROM 't'
    ), pg_get_function_result(p.oid))
    FROM pg_proc p WHERE p.oid = $2)
END
