// The report's HTML, in which a click on a wrong cell is passed on to Python.
export default {
  /** @param {Widget<{html: string}, {result: string, cell: number[]}>} widget */
  render({ model, el }) {
    el.classList.add("conv-check-live");
    el.innerHTML = model.get("html");
    el.addEventListener("click", ({ target }) => {
      const { result, cell } = /** @type {HTMLElement} */ (target).dataset;
      if (cell) model.send({ result, cell: cell.split(",").map(Number) });
    });
  },
};
