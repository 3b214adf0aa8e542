// The form that asks for the token. The token lasts as long as the tab.

import { token } from "./api.js";
import { $, write } from "./dom.js";

/** With the server's refusal, asks for a token. With none, shows the page again. */
export function askForToken(refusal) {
  const changed = $("#sign-in").hidden === Boolean(refusal);
  $("#sign-in").hidden = !refusal;
  $("#views").hidden = Boolean(refusal);
  $("#sign-out").hidden = Boolean(refusal) || !token.get();
  write($("#refusal"), refusal && token.get() ? refusal.message : "");
  if (changed) $(refusal ? "#token" : "#heading").focus();
}

export function onToken(retry) {
  $("#sign-in").onsubmit = (event) => {
    event.preventDefault();
    token.set($("#token").value.trim());
    $("#token").value = "";
    write($("#refusal"), "");
    retry();
  };
}

$("#sign-out").onclick = () => {
  token.clear();
  location.reload(); // so that nothing read with it stays in the page
};
