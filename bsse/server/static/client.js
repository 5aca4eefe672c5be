// Asking the server. A token lasts as long as the tab.

const TOKEN = "bsse token";

export class NeedsToken extends Error {}

export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

export async function ask(route, body) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(route, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server does not answer. Start it again, and then repeat your last step.");
  });
  if (response.status === 401) throw new NeedsToken(token ? "That token is wrong." : "");
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.detail ?? `The server answered ${response.status}.`);
  return answer;
}

/** Run `work`, and show why if it fails. */
export async function attempt(work) {
  const problem = document.getElementById("problem");
  try {
    await work();
    problem.textContent = "";
  } catch (error) {
    if (error instanceof NeedsToken) dispatchEvent(new Event("needs token"));
    problem.textContent = error.message;
    document.querySelector(".waiting")?.remove();
  }
}

/** Like `attempt`, but drop what is asked for meanwhile, so that no key decides an unseen pair. */
export function oneAtATime(element) {
  return async (work) => {
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    await attempt(work);
    element.ariaBusy = "false";
  };
}
