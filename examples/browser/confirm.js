/** Asks about a call, whose `args` are JSON text, and gives true for Run. It closes by itself if `signal` aborts. */
export function confirmCall(tool, args, signal) {
  const add = (parent, tag, properties) => parent.appendChild(Object.assign(document.createElement(tag), properties));
  const dialog = add(document.body, "dialog", { ariaLabel: "Confirm a call", style: "overflow-wrap: anywhere" });
  // The focus starts on the text and the buttons wake late, so a second Enter or click can't answer the next call unseen.
  add(dialog, "p", { textContent: `Run ${tool} ${args}?`, tabIndex: -1, autofocus: true });
  for (const choice of ["Reject", "Run"]) {
    const onclick = ({ detail }) => detail > 1 || dialog.close(choice);
    const button = add(dialog, "button", { textContent: choice, disabled: true, onclick });
    setTimeout(() => (button.disabled = false), 500);
  }
  dialog.showModal();
  signal?.addEventListener("abort", () => dialog.close());
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "Run");
    };
  });
}
