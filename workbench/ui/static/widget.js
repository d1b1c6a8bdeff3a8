// Joins views of the dashboard to the widget of widget.py.
import { View } from "./dashboard.js";
import { History } from "./history.js";

const GONE = "The kernel of this dashboard has stopped or restarted. Run the cell again.";
const CUT_OFF = "The connection to the kernel is lost.";

// Only JupyterLab's manager is known to have a `kernel`, so no other sign counts against it.
function whyOffline(widget, { kernel }, kernelId) {
  if (widget?.comm_live === false || kernel === null || kernel?.isDisposed) return GONE;
  if (kernel?.id !== kernelId) return GONE; // The notebook has changed to another.
  if (["dead", "restarting", "autorestarting"].includes(kernel?.status)) return GONE;
  return ["connecting", "disconnected"].includes(kernel?.connectionStatus) ? CUT_OFF : "";
}

export default () => {
  const history = new History();
  let kernelId;

  function initialize({ model }) {
    kernelId = model.widget_manager?.kernel?.id;
    model.on("change:_recent", () => history.add(model.get("_recent"))); // Also with no view.
  }

  async function render({ model, el }) {
    const manager = model.widget_manager ?? {};
    const widget = await manager.get_model?.(model.get("_id"))?.catch(() => null);
    const view = new View(el, model.get("_frame"), (message) => model.send(message), history);
    for (const name of view.parts) {
      const update = () => view.receive({ parts: { [name]: model.get(`_${name}`) } });
      model.on(`change:_${name}`, update);
      update();
    }
    model.on("msg:custom", (message, buffers) => view.receive(message, buffers));

    const reason = () => whyOffline(widget, manager, kernelId);
    const check = () => view.setOffline(reason());
    const timer = setInterval(check, 500);
    check();
    if (!reason()) model.send({ action: "history" });
    return () => {
      clearInterval(timer);
      view.close();
    };
  }

  return { initialize, render };
};
