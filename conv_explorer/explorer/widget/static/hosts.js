// The two places where the view runs: an anywidget, and a page that holds its cases itself.

import { App } from "./app.js";
import { el } from "./dom.js";
import { planesShowing } from "./panel.js";

/** What a subclass of the widget draws above the controls. Each is called as anywidget calls `render`, with
 * the app too, and may return a function that cleans up.
 * @type {((widget: Widget<any, any> & {app: App}) => void | (() => void))[]} */
export const PANELS = [];

function renderWidget(/** @type {ExplorerWidget} */ { model, el: container }) {
  const app = new App({
    scene: () => model.get("scene"),
    selection: () => model.get("selection"),
    form: () => model.get("form"),
    select(selection) {
      model.set("selection", selection);
      if (!app.line.isCut) model.save_changes();
    },
    send: (message) => model.send(message),
  });
  /** @type {Record<string, (...given: any[]) => void>} */
  const listeners = {
    "change:scene": () => app.update(),
    "change:selection": () => app.update(),
    "change:form": () => app.showForm(),
    "msg:custom": (answer, buffers) => app.line.receive(answer, buffers),
    comm_live_update: () => app.line.doubt(), // Jupyter's sign that the kernel has gone, or is back
  };
  for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
  const cleanups = PANELS.map((render) => render({ model, el: app.above.appendChild(el("div")), app }));
  container.append(app.node);
  return () => {
    for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
    for (const cleanup of cleanups) if (cleanup) cleanup();
    app.close();
  };
}

/** @type {(packed: string) => Promise<PageCase>} */
async function unzipped(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Does in the page what the widget's Python does, for the cases that were computed beforehand. */
async function renderPage(/** @type {Element} */ container, /** @type {Page} */ { cases, varied, selection }) {
  const chosen = () => cases[varied.map((setting) => setting.chosen).join()];
  /** @type {Form} */
  let form = { varied };
  let shown = await unzipped(chosen().zipped),
    work = Promise.resolve();
  const sceneNow = () => {
    const key = `${selection.result === "grad_bias" ? "terms" : selection.view} ${selection.result}`;
    return Object.assign((selection.sliced && shown.scenes[`${key} sliced`]) || shown.scenes[key], { arrays: shown.arrays });
  };
  /** @param {Message} message */
  const obey = async ({ do: action, changes, name, index }) => {
    if (action === "select") {
      selection = { ...selection, focus: null, held: null, step: null, ...changes };
      const { cell, planes } = selection;
      if (changes.cell) {
        const lead = cell.length === 1 ? [planes[0], cell[0]] : cell;
        selection.planes = planesShowing(app.scene, app.sheet.final.side, lead, planes);
      }
    } else if (action === "vary") {
      varied = varied.map((setting) => (setting.name === name ? { ...setting, chosen: index } : setting));
      form = { varied, message: chosen().refusal };
      if (form.message) return;
      shown = await unzipped(chosen().zipped);
      selection = { ...selection, cell: null, step: null, planes: [0, 0, 0], ...(name === "preset" && shown.opening) };
    }
  };
  const app = new App({
    scene: sceneNow,
    selection: () => selection,
    form: () => form,
    select: (to) => (selection = to),
    send(message) {
      work = work.then(async () => {
        await obey(message);
        app.line.receive({ id: message.id });
        app.update();
      });
    },
  });
  container.append(app.node);
}

export default { render: renderWidget, renderPage };
