// The list of a model's convolutions, above the explorer's controls.

import { el, menu, patch } from "../../widget/static/dom.js";
import { PANELS } from "../../widget/static/hosts.js";

PANELS.push(({ model, el: node, app }) => {
  const draw = () => {
    const { layers = [], open } = model.get("network");
    const list = menu("layer", layers, open, (name) => app.line.ask({ do: "layer", name }));
    patch(node, el("p", { class: "ce-bar ce-set-layer" }, "layer", list));
  };
  model.on("change:network", draw);
  draw();
  return () => model.off("change:network", draw);
});
