// The two places where the view runs: a Jupyter widget, and a page that holds every scene itself.

import { App } from "./app.js";

function renderWidget(/** @type {ExplorerWidget} */ { model, el: container }) {
  const app = new App({
    scene: () => model.get("scene"),
    selection: () => model.get("selection"),
    select(selection) {
      model.set("selection", selection);
      model.save_changes();
    },
    send: (message) => model.send(message),
  });
  const listeners = {
    "change:scene": () => app.update(),
    "change:selection": () => app.update(),
    "change:digest": () => app.receive(model.get("digest")),
  };
  for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
  container.append(app.node);
  return () => {
    for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
    app.close();
  };
}

function renderPage(/** @type {Element} */ container, /** @type {Page} */ { scenes, arrays, selection }) {
  for (const scene of Object.values(scenes)) scene.arrays = arrays;
  const app = new App({
    scene() {
      const key = `${selection.view} ${selection.result}`;
      return (selection.sliced && scenes[`${key} sliced`]) || scenes[key];
    },
    selection: () => selection,
    select: (chosen) => (selection = chosen),
    send() {},
  });
  container.append(app.node);
}

export default { render: renderWidget, renderPage };
