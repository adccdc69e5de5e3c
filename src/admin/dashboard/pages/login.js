import { diagnose, logIn } from "../api.js";
import { h } from "../lib/dom.js";
import { alert, form, submit, textField } from "../parts/controls.js";

/**
 * @param {() => unknown} enter
 * @param {import("../answers.js").Diagnostic} [farewell]
 * @returns {import("../live.js").Page}
 */
export function loginPage(enter, farewell) {
  const given = { role: "", password: "" };
  let isBusy = false;
  let problem = farewell ?? null;

  const send = async () => {
    if (isBusy) return;
    [isBusy, problem] = [true, null];
    try {
      await logIn(given.role, given.password);
      await enter();
    } catch (error) {
      problem = diagnose(error);
    }
    isBusy = false;
  };

  const view = () =>
    h(
      "div",
      { class: "card login" },
      form(
        send,
        h("h1", {}, "Log in"),
        h(
          "p",
          { class: "muted" },
          "Use a role of the target: a superuser, Freshgate's own role, or a member of freshgate_admin.",
        ),
        textField("Role", given.role, (role) => Object.assign(given, { role }), {
          autocomplete: "username",
          required: true,
        }),
        textField("Password", given.password, (password) => Object.assign(given, { password }), {
          type: "password",
          autocomplete: "current-password",
        }),
        alert(problem),
        submit("Log in", isBusy),
      ),
    );
  return { title: "Log in", view };
}
