// For the type checker only. First what scene.py sends, then what the scripts pass among themselves.

import type * as panel from "./panel.js";

declare global {
  type Pair = [number, number];
  type Side = "x" | "y" | "w";
  type Numbers = Float32Array | Float64Array | Int32Array | Uint8Array;
  type Planes = number[]; // n, m, c
  type Position = number[]; // an index for each spatial axis
  type Lines = number[][]; // the positions along each spatial axis

  interface ViewSelection {
    view: string; result: string; cell: number[] | null; planes: Planes; centre: number[]; sliced: boolean;
    focus: number[] | null; held: number[] | null; step: number | null; turn: number;
  }
  /** `data` is base64 in a page. A piece of an array has `start` and `size`. `unpack` adds `numbers`. */
  interface Packed {
    type: "float32" | "float64" | "int32" | "uint8"; shape: number[]; data: DataView | string;
    start?: number[]; size?: number[]; numbers?: Numbers;
  }
  /** Single numbers are text, since JSON has no NaN. */
  interface PackedDigest {
    case: number; result: string; cell: number[]; total: string;
    subtotals: Packed; contributions: Packed; curve: Packed;
    largest: { term: number; factors: [name: string, value: string][] }[];
  }
  /** `values`, `ids`, `marks` and `outside` are keys of `Scene.arrays`. */
  interface PanelSpec {
    title: string; side: Side | null; tensor: string; tiles: Pair;
    values: string; ids?: string | null; marks?: string | null; outside?: string | null; origin?: Position;
    filler?: string; folds?: boolean; shaded?: boolean; editable?: boolean;
    letters: string[]; place?: "left" | "top" | "middle" | null; edited?: number[];
    frames?: [before: number[], after: number[]][] | null;
    notes: { kind: "dead" | "added"; reason: string; lines: Lines }[];
  }
  /** Panels go by their place in `Scene.panels`. A matrix product has no `axes`. */
  interface Link<P = Panel> {
    operands: P[]; result: P; bias?: P | null; summed?: "n" | "m" | "c"; letter?: string; axes?: Axis[]; sides?: Side[];
  }
  interface Axis { y_size: number; kernel: number; stride: number; padding: number; dilation: number }
  interface Step { caption: string; items: (number | string)[]; link: Link<number> | null }
  interface Listing {
    listing: { tokens: [style: string, text: string][]; binds: string[]; adds: boolean }[];
    roles: string; shift: number[]; snippet: string;
  }
  interface Scene {
    op: string; case: number; view: string; result: string; turn: number; centre: Position;
    positions: [letter: string, count: number][] | null;
    views: [name: string, title: string][]; results: [name: string, title: string][];
    slice?: string; tooLarge?: string; offersSlice?: boolean;
    // A scene that is `tooLarge` has none of the rest.
    title: string; formula: [sum: string, conditions: string]; notes: string[]; code?: Listing;
    key: [letters: string[], meaning: string][]; headline: string; wired: boolean; labels: string[]; unjudged: boolean; ruled: boolean;
    shapes: Record<string, number[]>; groupSizes: Pair; whole: boolean; arrays: Record<string, Packed>;
    panels: PanelSpec[]; steps: Step[]; final: number; expected: string; start: number[];
    source: string; verdict: string; ok: boolean; limit: string | null; wrong: number[][];
    digest: PackedDigest | null;
  }
  /** What the controls show: form.py's, or in a page only `varied` and `message`. */
  interface Form {
    values?: Record<string, any>; least?: Record<string, number>; choices?: Record<string, string[]>;
    operators?: string[][]; presets?: string[][]; preset?: string; refused?: string[];
    edits?: number; canUndo?: boolean; message?: string; busy?: string;
    varied?: { name: string; titles: string[]; chosen: number }[];
  }
  interface PageCase { scenes: Record<string, Scene>; arrays: Scene["arrays"]; opening: Partial<ViewSelection> }
  interface Page { cases: Record<string, { zipped?: string; refusal?: string }>; varied: Form["varied"]; selection: ViewSelection }
  /** `do` names the method of the widget that takes the rest. */
  interface Message { do: string; id?: string; [argument: string]: any }
  interface Answer { id: string; [part: string]: any }

  /** What anywidget hands to `render`. */
  interface Widget<Traits, Sent> {
    el: HTMLElement;
    model: {
      get<K extends keyof Traits>(name: K): Traits[K];
      set<K extends keyof Traits>(name: K, value: Traits[K]): void;
      save_changes(): void; send(message: Sent): void;
      on(event: string, listener: (...given: any[]) => void): void;
      off(event: string, listener: (...given: any[]) => void): void;
    };
  }
  type ExplorerWidget = Widget<{ scene: Scene; selection: ViewSelection; form: Form }, Message>;
  interface Host {
    scene(): Scene; selection(): ViewSelection; form(): Form;
    select(to: ViewSelection): void; send(message: Message): void;
  }

  type App = import("./app.js").App;
  type Grid = import("./grid.js").Grid;
  type Panel = panel.Panel;
  type Sheet = import("./sheet.js").Sheet;
  type Stepper = import("./stepper.js").Stepper;
  type Sum = import("./sums.js").Sum;
  type Viewport = import("./viewport.js").Viewport;
  type Wires = import("./wires.js").Wires;

  type Tags = HTMLElementTagNameMap & Pick<SVGElementTagNameMap, "svg" | "path">;
  type Attributes = Record<string, string | number | false | null | ((event: any) => void)>;
  type Leaf = Node | string | false | null | undefined;
  type Child = Leaf | (Leaf | Leaf[])[]; // as deep as `fill` flattens
  type Cell = HTMLElement & { position: Position; plainClass: string };
  interface Light { kinds: Set<string>; terms: Set<number> } // of one cell
  type Numbering = (place: number) => number | undefined;
  interface Area { lines: Lines; kind?: string; number?: Numbering }
  interface Spot { panel: Panel; at: Position; via?: Position; isEmpty?: boolean; isResult?: boolean }
  interface Factor extends Spot { name: string; value: number }
  /** A step's nodes. Once its grids are drawn, `size` gives its width and height in cells, given room for so many. */
  interface Layout { nodes: Node[]; size(room: number): Pair }
  interface Zoom { extent?: string; zoom?: number; corner?: Record<string, number> }
  interface Compared { value?: number; expected?: number; mark?: number }
  interface Digest {
    total: number; subtotals: Numbers; contributions: Numbers; shape: number[]; curve: Numbers;
    largest: { term: number; factors: { name: string; value: number }[] }[];
  }
}

declare module "./panel.js" {
  interface Panel extends Omit<PanelSpec, "values" | "ids" | "marks" | "outside"> { number: number } // copied from its spec
}
