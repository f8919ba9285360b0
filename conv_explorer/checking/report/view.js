// Listens for clicks on a report's wrong cells, and shows the explorer that Python makes for each.
// It has no view of its own: the report is plain HTML, which a saved notebook keeps.
export default {
  /** @param {{model: any}} widget */
  initialize({ model }) {
    const report = `[data-report="${model.get("report")}"]`;
    const style = document.createElement("style");
    style.textContent = `${report} .hint { display: block; } ${report} button { cursor: pointer; }`;
    document.head.append(style);
    /** @type {HTMLElement | null} */
    let place = null;
    /** @type {any} */
    let view = null;

    /** @param {Event} event */
    function onClick({ target }) {
      const button = /** @type {HTMLElement | null} */ (/** @type {Element} */ (target).closest?.(`${report} button`));
      const { result, cell } = button?.dataset ?? {};
      if (!button?.closest(".maps") || !cell) return;
      place = button.closest(".picture")?.querySelector(".opened") ?? null;
      model.send({ result, cell: cell.split(",").map(Number) });
    }

    /** @param {{explorer?: string, error?: string}} answer */
    async function show({ explorer, error }) {
      const host = place;
      if (!host) return;
      view?.remove();
      view = null;
      host.textContent = error ?? "";
      if (explorer) {
        view = await model.widget_manager.create_view(await model.widget_manager.get_model(explorer));
        view.luminoWidget.constructor.attach(view.luminoWidget, host);
      }
      // The explorer takes its size some frames later.
      const follow = new ResizeObserver(() => host.scrollIntoView({ block: "nearest" }));
      follow.observe(host);
      setTimeout(() => follow.disconnect(), 3000);
    }

    document.addEventListener("click", onClick);
    model.on("msg:custom", show);
    return () => {
      document.removeEventListener("click", onClick);
      style.remove();
    };
  },
};
