// The report's HTML, in which a click on a wrong cell is passed on to Python.
export default {
  render({ model, el }) {
    el.classList.add("conv-check-live");
    el.innerHTML = model.get("html");
    el.addEventListener("click", ({ target }) => {
      const { result, cell } = target.dataset;
      if (cell) model.send({ result, cell: cell.split(",").map(Number) });
    });
  },
};
