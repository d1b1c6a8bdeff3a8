// The dashboard in the side bar, and a gauge in the status bar. Both follow the active notebook.
// The kernel sends the script, styles and markup of %gpu, so they always match its version.
import { Link } from "./link.js";

const ID = "metal-workbench:panel";
const ICON = `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
  <path class="jp-icon3" fill="#616161" fill-rule="evenodd" d="M8 2h2v3h4V2h2v3h3v3h3v2h-3v4h3v2h-3v3
  h-3v3h-2v-3h-4v3H8v-3H5v-3H2v-2h3v-4H2V8h3V5h3zM7 7v10h10V7zm2 5h2v3H9zm4-3h2v6h-2z"/></svg>`;

function element(name, className, ...children) {
  const made = Object.assign(document.createElement(name), { className });
  made.append(...children);
  return made;
}

async function importText(script) {
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  return import(url).finally(() => URL.revokeObjectURL(url));
}

// Shows what a `Link` hears, in the order in which it was heard.
class Screen {
  #panel;
  #gauge;
  #view = null;
  #tab = "history";
  #queue = Promise.resolve();
  #modules = new Map();
  send = null;

  constructor(panel, gauge) {
    [this.#panel, this.#gauge] = [panel, gauge];
  }

  say(reason) {
    this.#gauge.hide();
    this.#inTurn(() => this.#replace(element("p", "wb-side-notice", reason)));
  }

  receive(message, buffers) {
    if (message.gauge) this.#showGauge(message.gauge);
    this.#inTurn(async () => {
      if (message.frame && !this.#panel.isVisible) return; // Another page asked for it.
      const tab = this.#view?.tab || this.#tab;
      if (message.frame && !this.#view) await this.#mount(message);
      this.#view?.receive(message, buffers);
      if (message.frame && this.#view.tab !== tab) this.#view.openTab(tab);
    });
  }

  #inTurn(step) {
    this.#queue = this.#queue.then(step).catch(console.error);
  }

  #replace(...children) {
    this.#tab = this.#view?.tab || this.#tab;
    this.#view?.close();
    this.#view = null;
    this.#panel.node.replaceChildren(...children);
  }

  async #mount({ script, styles, frame }) {
    if (!this.#modules.has(script)) this.#modules.set(script, await importText(script));
    const { View } = this.#modules.get(script);
    const place = element("div", "");
    this.#replace(element("style", "", styles), place);
    this.#view = new View(place, frame, this.send);
  }

  #showGauge({ text, share, near, title }) {
    const level = element("i", near ? "wb-status-near" : "");
    level.style.width = `${100 * share}%`;
    const bar = element("span", "wb-status-bar", level);
    this.#gauge.node.replaceChildren("MLX", bar, element("span", "wb-status-figure", text));
    this.#gauge.node.title = title;
    this.#gauge.show();
  }
}

export default async function sidePanel(load) {
  const { ILayoutRestorer } = await load("@jupyterlab/application");
  const { ICommandPalette } = await load("@jupyterlab/apputils");
  const { INotebookTracker } = await load("@jupyterlab/notebook");
  const { KernelMessage } = await load("@jupyterlab/services");
  const { IStatusBar } = await load("@jupyterlab/statusbar");
  const { LabIcon } = await load("@jupyterlab/ui-components");
  const { Widget } = await load("@lumino/widgets");

  function activate(app, notebooks, restorer, statusBar, palette) {
    const href = new URL("panel.css", import.meta.url);
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));

    const side = new Widget();
    const gauge = new Widget({ node: element("button", "wb-status") });
    const screen = new Screen(side, gauge);
    const link = new Link(KernelMessage, screen);
    screen.send = (content) => link.click(content);

    side.id = "metal-workbench-panel";
    side.addClass("wb-side");
    side.title.icon = new LabIcon({ name: ID, svgstr: ICON });
    side.title.caption = "Metal Workbench";
    side.onAfterShow = () => link.want("panel");
    side.onAfterHide = () => link.want("gauge");
    app.shell.add(side, "left", { rank: 900 });
    restorer?.add(side, side.id);

    const execute = () => app.shell.activateById(side.id);
    const describedBy = { args: { type: "object", properties: {} } };
    app.commands.addCommand(ID, { label: "Show the Metal Workbench Panel", describedBy, execute });
    palette?.addItem({ command: ID, category: "Metal Workbench" });
    gauge.node.onclick = execute;
    const item = new Widget(); // The status bar shows and hides this by itself.
    item.node.append(gauge.node);
    statusBar?.registerStatusItem(ID, { item, align: "left", rank: 3 });

    const follow = () => link.follow(notebooks.currentWidget?.sessionContext ?? null);
    notebooks.currentChanged.connect(follow);
    follow();
  }

  return {
    id: ID,
    description: "Shows the active notebook's devices and memory.",
    autoStart: true,
    requires: [INotebookTracker],
    optional: [ILayoutRestorer, IStatusBar, ICommandPalette],
    activate,
  };
}
