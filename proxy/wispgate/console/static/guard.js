// Keeps a press that was meant for one button from landing on the next.

/** How long a button has to stay in place before it takes a press. Browsers hold their own prompts about as long. */
const DELAY_MS = 500;

/** The guarded buttons that are on show, each with its `place` and, until it is ready, a `timer`. */
const shown = new Map();

/**
 * Guards a button that decides something, and returns it. It ignores a press that comes just after it appeared or
 * moved, the second half of a double click, and a held key. An ignored press starts the delay again.
 */
export function guarded(button) {
  const isReady = () => (update(), shown.get(button)?.timer === null);
  const ignore = (event) => {
    event.preventDefault();
    event.stopImmediatePropagation();
    if (shown.has(button)) delay(button);
  };
  button.dataset.guarded = "";
  // Capturing listeners run before the button's own.
  button.addEventListener("click", (event) => (event.detail > 1 || !isReady()) && ignore(event), true);
  button.addEventListener("keydown", (event) => event.repeat && ["Enter", " "].includes(event.key) && ignore(event), true);
  return button;
}

function delay(button) {
  const state = shown.get(button);
  clearTimeout(state.timer);
  // Not `disabled`, which would take the focus away.
  button.ariaDisabled = "true";
  state.timer = setTimeout(() => {
    state.timer = null;
    button.ariaDisabled = null;
  }, DELAY_MS);
}

/** Where the layout has put an element, however far the user has scrolled. Null if it isn't on show. */
function placeOf(element) {
  if (!element.getClientRects().length) return null;
  let left = 0, top = 0;
  for (let each = element; each; each = each.offsetParent) {
    left += each.offsetLeft;
    top += each.offsetTop;
  }
  return `${left} ${top}`;
}

function update() {
  for (const button of new Set([...shown.keys(), ...document.querySelectorAll("[data-guarded]")])) {
    const place = placeOf(button), state = shown.get(button);
    if (!place) {
      clearTimeout(state?.timer);
      shown.delete(button);
    } else if (place !== state?.place) {
      shown.set(button, { ...state, place });
      delay(button);
    } else if (state.timer !== null && !button.ariaDisabled) {
      button.ariaDisabled = "true"; // Its handler cleared this when it finished.
    }
  }
}

new MutationObserver(update).observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
new ResizeObserver(update).observe(document.documentElement);
