// What has been entered in a wizard. The tab keeps it through a reload and a new login.

/** @template {object} Values */
export class Draft {
  #key;
  #isDiscarded = false;

  /**
   * @param {string[]} owner The wizard and the role.
   * @param {Values} defaults
   */
  constructor(owner, defaults) {
    this.#key = `freshgate.draft ${JSON.stringify(owner)}`;
    /** @type {Values} */
    this.values = { ...defaults, ...JSON.parse(sessionStorage.getItem(this.#key) ?? "{}") };
  }

  keep() {
    if (this.#isDiscarded) return;
    try {
      sessionStorage.setItem(this.#key, JSON.stringify(this.values));
    } catch {
      // It is over the browser's quota, and an older draft would mislead.
      sessionStorage.removeItem(this.#key);
    }
  }

  discard() {
    this.#isDiscarded = true;
    sessionStorage.removeItem(this.#key);
  }
}
