// The server's causes and hints are written for the console. Here they get the pages' own words.

/** The controls that stand for the options of ADD TABLE. */
export const LABELS = {
  key: "Key columns",
  refresh: "Full refresh",
  target: "Name on the target",
  history: "History table",
  mirror: "Keep the table itself too",
  image: "Keep the values before each change",
  exclude_columns: "All but the ticked",
  distribute_by: "Distribution",
  overwrite: "Overwrite",
  copy_data: "Only replicate future updates",
  drop_target: "Also drop from the target",
};

/** @type {Record<string, string>} */
const CONTROLS = {
  ...LABELS,
  "ADD TABLE": "Add tables",
  "ENABLE TABLE": "Enable",
  "RELOAD TABLE": "Reload",
  "REMOVE TABLE": "Remove",
  "CREATE REPLICATION SET": "Create replication set",
  "SHOW SOURCE TABLES": "Add tables",
  "SHOW TABLES": "Tables",
  "SHOW SETS": "Replication sets",
  "SHOW OBJECTS": "Objects",
  "SHOW STATUS": "Overview",
  "SHOW PROBLEMS": "Overview",
  "SHOW SERVERS": "Overview",
};
const COMMANDS = Object.keys(CONTROLS).filter((it) => it.includes(" "));

/** @type {(_: string, name: string) => string} */
const control = (whole, name) => (CONTROLS[name] ? `“${CONTROLS[name]}”` : whole);

/** @type {[RegExp, string | typeof control][]} In this order. */
const PHRASES = [
  [/Add IF NOT EXISTS to pass over it, or /g, "Untick it, or use "],
  [/,? (?:or add )?IF NOT EXISTS/g, ""],
  [/, if Freshgate is running, on its console:/g, " use"],
  [/On the console, run: ([A-Z]+ TABLE)/g, "Use $1 for"],
  [/\bRun (?=[A-Z]+ TABLE)/g, "Use "],
  [/: END BLOCKER \d+/g, "."],
  [/(?<=its event): POST EVENT/g, ""],
  [/STOP SYNC default/g, "its switch"],
  [
    /(?:ADD TABLE … |(?<=: ))WITH \((\w+) = [^)]*\)/g,
    (...it) => `${control(...it)} in its Options`,
  ],
  [/(?:… )?WITH \((\w+) = [^)]*\)/g, (...it) => `with ${control(...it)}`],
  [new RegExp(`\\b(${COMMANDS.join("|")})\\b`, "g"), control],
  [/(?<=like )\w+ = '([^']*)'/g, "$1"],
  [/columns, exclude_columns and where/g, "a filter of columns or rows"],
  [/\b(distribute_by) and reference\b/g, control],
  [
    /Leave out mirror = false and image = 'after'/g,
    `Tick “${LABELS.mirror}” and “${LABELS.image}”`,
  ],
  [/\b(refresh) = 'full'/g, control],
  [/(?<= )(exclude_columns|copy_data)(?=\.$)/g, control],
];

/** Quoted names, and SQL that is to be run on a server, stay as they are. */
const VERBATIM = /("[^"]*"|(?<!On the console, )run: .*)/s;

/** @param {string} text */
export function inPageWords(text) {
  const reword = (/** @type {string} */ part) =>
    PHRASES.reduce(
      (it, [phrase, words]) => it.replace(phrase, /** @type {string} */ (words)),
      part,
    );
  return text
    .split(VERBATIM)
    .map((part, place) => (place % 2 ? part : reword(part)))
    .join("");
}
