// The field in an operand's cell. Leaving it in any way but Escape takes its number.

import { el } from "./dom.js";

export class Editor {
  /** @type {{grid: Grid, at: Position, input: HTMLInputElement}} */ field = null;

  constructor(/** @type {App} */ app) {
    this.app = app;
  }

  /** @param {Grid} grid @param {Position} at @param {string} [typed] */
  open(grid, at, typed) {
    const { panel, lead } = grid,
      cell = grid.cells?.[grid.placeOf(at)];
    if (!panel.editable || !cell || panel.isPadding(at) || this.field || this.app.line.isCut) return;
    const old = String(Number(panel.value(lead, at).toPrecision(7)));
    const input = el("input", { class: "ce-edit", value: typed ?? old, "aria-label": panel.name(lead, at) });
    input.addEventListener("blur", () => {
      if (this.field?.input !== input) return;
      this.field = null;
      setTimeout(() => input.remove());
      if (input.value !== old)
        this.app.line.ask({ do: "edit", name: panel.tensor, index: panel.index(lead, at), text: input.value });
    });
    input.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") input.value = old;
      if (key === "Enter" || key === "Escape") grid.body.focus();
    });
    this.field = { grid, at, input };
    cell.append(input);
    input.focus();
    input.setSelectionRange(typed?.length ?? 0, input.value.length);
  }

  /** Keep what is half typed while `redraw` replaces the sheet. @param {() => void} redraw */
  through(redraw) {
    const { field } = this;
    this.field = null;
    redraw();
    const grid = field && this.app.sheet?.grids[field.grid.panel.number];
    if (grid?.panel.title === field?.grid.panel.title && grid) this.open(grid, field.at, field.input.value);
  }
}
