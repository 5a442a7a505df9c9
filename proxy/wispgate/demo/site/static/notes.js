// The user's connection to the notes service.

import { fill } from "./dom.js";

const state = document.getElementById("notes-state");
const button = document.getElementById("notes-button");
let failure = null;

/** Opens the pop-up, so call it within a click. */
export async function signIn(client, name) {
  failure = null;
  await client.connect(name).catch((error) => {
    failure = error.code === "popup_closed" ? "The sign-in was not finished" : error.message;
  });
}

export function showConnection({ name, connected }, client, refresh) {
  if (connected) failure = null;
  const text = connected ? "Connected with OAuth" : (failure ?? "Not connected");
  if (state.textContent !== text) fill(state, text);
  state.classList.toggle("connected", connected);
  button.textContent = connected ? "Disconnect" : "Connect";
  button.hidden = false;
  // If either fails, the panel goes on showing how things stand.
  const disconnect = () => client.request(`/v1/connections/${name}`, { method: "DELETE" });
  // The second half of a double click would undo the first.
  button.onclick = ({ detail }) => detail > 1 || (connected ? disconnect() : signIn(client, name)).then(refresh, refresh);
}
