"""No cause or hint of the engine reaches a page in the console's syntax."""

import re
from pathlib import Path

from harness import browser

SOURCES = Path(__file__).parents[2] / "src"
CONSOLE = re.compile(
    r"\b(ADD|ENABLE|DISABLE|RELOAD|REMOVE) TABLE|\bSHOW [A-Z]|(START|STOP) SYNC|POST EVENT"
    r"|END BLOCKER|REPLICATION SET|WITH \(\w+ = |IF NOT EXISTS[ .]+[a-z]*$|On the console"
)
SQL = re.compile(r"\b(ALTER|CREATE) PUBLICATION|^\s*(CREATE (?!REPL)|ALTER |SELECT |SHOW [a-z])")
# What only the command line, the metrics and the pages' buttons show.
ELSEWHERE = ["ops/check/", "ops/gauges.rs", "ops/problems.rs"]

files = [*SOURCES.glob("sync/**/*.rs"), SOURCES / "freshness/diagnosis.rs"]
files += [SOURCES / "admin/remote.rs", SOURCES / "admin/engine_options.rs"]
texts = []
for file in files:
    code = re.sub(r"^\s*//.*", "", file.read_text().split("#[cfg(test)]")[0], flags=re.M)
    if not any(part in str(file) for part in ELSEWHERE):
        texts += re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)
texts = [text.replace("{pid}", "7").replace("{} {}", "ADD TABLE t") for text in texts]
texts = [text for text in texts if CONSOLE.search(text) and not SQL.search(text)]
assert len(texts) > 30, texts

VERBATIM = [
    'On the source, have a DBA run: ALTER PUBLICATION p ADD TABLE ONLY "public"."t"',
    'the source has no table public."RELOAD TABLE"',
]
with browser() as page:
    REWORD = "async (all) => all.map((await import('./lib/wording.js')).inPageWords)"
    left = [text for text in page.evaluate(REWORD, texts) if CONSOLE.search(text)]
    assert not left, left
    assert page.evaluate(REWORD, VERBATIM) == VERBATIM
