// Shows the HTML that Python draws, and reports clicks. It makes no markup of its own.

/** @typedef {{html: string, streaming: string, card: string, heard: boolean}} Traits */
/** @typedef {import("@anywidget/types").AnyModel<Traits>} Model */
/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Field */

const TYPING_PAUSE = 150; // milliseconds

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Make the children of `shown` like those of `wanted`, keeping the nodes that are there, so that
 * a redraw does not close a fold, move the focus or lose what is being typed.
 * @param {Node} shown
 * @param {Node} wanted
 */
function morph(shown, wanted) {
  const keyed = new Map([...shown.childNodes].map((node) => [keyOf(node), node]));
  const wantedKeys = new Set([...wanted.childNodes].map(keyOf));
  for (const [key, node] of keyed) if (key && !wantedKeys.has(key)) node.remove();

  let here = shown.firstChild;
  for (const next of [...wanted.childNodes]) {
    const key = keyOf(next);
    const twin = key ? keyed.get(key) : here && !keyOf(here) ? here : undefined;
    if (twin?.nodeName !== next.nodeName) {
      shown.insertBefore(next, here);
      continue;
    }
    if (twin === here) here = twin.nextSibling;
    else shown.insertBefore(twin, here);
    patch(twin, next);
  }
  while (here) {
    const spare = here;
    here = here.nextSibling;
    spare.remove();
  }
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function patch(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (!(shown instanceof HTMLElement && wanted instanceof HTMLElement)) {
    shown.nodeValue = wanted.nodeValue;
    return;
  }
  const filledElsewhere = wanted.dataset.slot && wanted.dataset.slot === shown.dataset.slot;
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open") continue;
    if (value === null) shown.removeAttribute(name);
    else if (value !== shown.getAttribute(name)) shown.setAttribute(name, value);
  }
  if (!filledElsewhere) morph(shown, wanted);
}

/**
 * @param {Element} element
 * @param {string} html
 */
function draw(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morph(element, template.content);
}

/**
 * Bring a card that holds up a cell into view, since Run All has scrolled past it. The focus goes
 * to the card and not to a button, so that a stray Enter approves nothing.
 * @param {HTMLElement} card
 */
function present(card) {
  // Wait until it is on the page. No observer is told of that in a cell that is out of sight.
  const placed = setInterval(() => {
    if (card.parentNode && !card.offsetHeight) return;
    clearInterval(placed);
    const focused = document.activeElement;
    if (focused?.matches("input, textarea, select, [contenteditable=true]")) return;
    if ("blocks" in card.dataset) holdInView(card);
    else if (focused === document.body) card.focus({ preventScroll: true });
  }, 50);
}

/**
 * Run All may scroll to its last cell just after the card appears. So hold on for a few seconds,
 * unless the person does something.
 * @param {HTMLElement} card
 */
function holdInView(card) {
  const show = () => {
    card.scrollIntoView({ block: "nearest" });
    if (!card.contains(document.activeElement)) card.focus({ preventScroll: true });
  };
  const timer = setInterval(show, 100);
  const signal = AbortSignal.timeout(3000);
  const letGo = () => clearInterval(timer);
  signal.addEventListener("abort", letGo);
  for (const act of ["wheel", "pointerdown", "keydown"]) {
    document.addEventListener(act, letGo, { signal, capture: true, passive: true });
  }
  show();
}

/** @param {Field} field */
const isEdited = (field) =>
  !("defaultValue" in field) || field.value !== field.defaultValue || "edited" in field.dataset;

/** @param {Element | null} form */
const fieldsOf = (form) => /** @type {Field[]} */ ([...(form?.querySelectorAll("[data-field]") ?? [])]);

/**
 * Send an action with the fields around it. Untouched fields stay out, because a browser changes
 * line endings, and what is approved must be exactly what was proposed.
 * @param {Model} model
 * @param {HTMLElement} source
 * @param {string} act
 */
function send(model, source, act) {
  const form = /** @type {HTMLElement | null} */ (source.closest("[data-form]"));
  /** @type {Record<string, string>} */
  const fields = {};
  if (source.dataset.value) fields.value = source.dataset.value;
  if (form?.dataset.form) fields.form = form.dataset.form;
  for (const field of fieldsOf(form).filter(isEdited)) {
    fields[field.dataset.field ?? ""] = field.value;
    if (act === field.dataset.enter && "clear" in field.dataset) field.value = "";
  }
  if (form && "once" in form.dataset) form.inert = true;
  model.send({ act, fields });
}

/**
 * Greet the kernel until it answers: that is how it knows that clicks will reach it. This runs
 * even when the cell is scrolled out of sight and has no view.
 * @type {import("@anywidget/types").Initialize<Traits>}
 */
function initialize({ model }) {
  let tries = 0;
  const greet = () => {
    if (model.get("heard") || ++tries > 10) clearInterval(timer);
    else model.send({ act: "hello", fields: {} });
  };
  const timer = setInterval(greet, 1000);
  greet();
  return () => clearInterval(timer);
}

/** @type {import("@anywidget/types").Render<Traits>} */
function render({ model, el }) {
  const root = document.createElement("div");
  root.className = "omni-widget jp-RenderedHTMLCommon";
  el.append(root);

  let drawnCard = "";
  const drawStreaming = () => {
    const slot = root.querySelector("[data-slot=streaming]");
    if (slot) draw(slot, model.get("streaming"));
  };
  const drawCard = () => {
    const slot = root.querySelector("[data-slot=card]");
    // A card is never patched: it holds what a person is typing.
    if (!slot || (drawnCard === model.get("card") && slot.hasChildNodes())) return;
    slot.innerHTML = drawnCard = model.get("card");
    const card = slot.firstElementChild;
    if (card instanceof HTMLElement) present(card);
  };
  const drawAll = () => {
    draw(root, model.get("html"));
    drawStreaming();
    drawCard();
  };
  model.on("change:html", drawAll);
  model.on("change:streaming", drawStreaming);
  model.on("change:card", drawCard);
  drawAll();

  /** @param {Event} event @param {string} attribute */
  const sourceOf = (event, attribute) =>
    /** @type {HTMLElement | null} */ (/** @type {Element} */ (event.target).closest(`[${attribute}]`));

  root.addEventListener("click", (event) => {
    const button = sourceOf(event, "data-act");
    // The second half of a double click could land on the next card, which nobody has read.
    if (button && event.detail < 2) send(model, button, button.dataset.act ?? "");
  });
  root.addEventListener("change", (event) => {
    const field = sourceOf(event, "data-change");
    if (field) send(model, field, field.dataset.change ?? "");
  });
  root.addEventListener("input", (event) => {
    const card = sourceOf(event, "data-once");
    const edits = fieldsOf(card?.querySelector(".omni-edit") ?? null);
    card?.classList.toggle("omni-edited", edits.some(isEdited));
  });
  let typing = 0;
  root.addEventListener("input", (event) => {
    const field = sourceOf(event, "data-input");
    if (!field) return;
    clearTimeout(typing);
    typing = setTimeout(() => send(model, field, field.dataset.input ?? ""), TYPING_PAUSE);
  });
  root.addEventListener("keydown", (event) => {
    const field = sourceOf(event, "data-enter");
    if (field && event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      send(model, field, field.dataset.enter ?? "");
    }
  });
  // Otherwise JupyterLab takes Enter and letter keys on our controls as notebook commands.
  root.dataset.lmSuppressShortcuts = "true";
}

export default { initialize, render };
