// The button in a cell's toolbar that runs it inside a capture.

const ARM = '__import__("workbench.ui.dashboard.captures", fromlist=["_"]).arm()';
const ICON = `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
  <path class="jp-icon3" fill="#616161" fill-rule="evenodd" d="M12 2a10 10 0 1 0 0 20 10 10 0 0
  0 0-20zm0 2a8 8 0 1 1 0 16 8 8 0 0 1 0-16zm0 3a5 5 0 1 0 0 10 5 5 0 0 0 0-10z"/></svg>`;

export default async function capture(load) {
  const { showErrorMessage } = await load("@jupyterlab/apputils");
  const { INotebookTracker, NotebookActions } = await load("@jupyterlab/notebook");
  const { LabIcon } = await load("@jupyterlab/ui-components");

  async function captureCell({ content, sessionContext }) {
    const cell = content.activeCell;
    // An empty cell never reaches the kernel, and the next one would be captured in its place.
    if (!cell.model.sharedModel.getSource().trim()) return;
    await sessionContext.ready;
    const kernel = sessionContext.session?.kernel;
    if (!kernel) return showErrorMessage("Cannot capture", "Start a kernel first.");
    // Both are queued at once, so that no other cell comes between them.
    const armed = kernel.requestExecute({ code: ARM, silent: true, stop_on_error: false }).done;
    NotebookActions.runCells(content, [cell], sessionContext);
    const reply = (await armed).content;
    if (reply.status === "error") await showErrorMessage("Cannot capture", reply.evalue);
  }

  return {
    id: "metal-workbench:capture",
    description: "Runs a cell inside a GPU capture.",
    autoStart: true,
    requires: [INotebookTracker],
    activate(app, notebooks) {
      app.commands.addCommand("metal-workbench:capture-cell", {
        label: "Capture this cell",
        caption: "Run this cell inside a GPU capture",
        icon: new LabIcon({ name: "metal-workbench:capture", svgstr: ICON }),
        describedBy: { args: { type: "object", properties: {} } },
        isVisible: () => notebooks.activeCell?.model.type === "code",
        execute: () => captureCell(notebooks.currentWidget),
      });
      notebooks.activeCellChanged.connect(() =>
        app.commands.notifyCommandChanged("metal-workbench:capture-cell"),
      );
    },
  };
}
