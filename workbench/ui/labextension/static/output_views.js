// After a reload, ipywidgets leaves a widget in a "New View for Cell Output" loading for ever,
// since it was drawn before the widget manager came. This draws the dashboard's again.

const WIDGET = "application/vnd.jupyter.widget-view+json";
const showsDashboard = ({ data }) =>
  data?.[WIDGET] && data["text/plain"] === "Metal Workbench dashboard";

export default async function outputViews(load) {
  const { INotebookTracker } = await load("@jupyterlab/notebook");

  async function redraw(view, notebooks) {
    const notebook = notebooks.find(({ context }) => context.path === view.path);
    await notebook?.sessionContext.ready;
    await notebook?.sessionContext.session?.kernel?.info; // By now the manager is there.
    const cell = notebook?.content.widgets[view.index];
    if (view.isDisposed || !cell?.model.outputs?.toJSON().some(showsDashboard)) return;
    for (const old of [...view.widgets]) old.dispose();
    view.addWidget(cell.cloneOutputArea());
  }

  return {
    id: "metal-workbench:output-views",
    description: "Brings a second view of the dashboard back after a reload.",
    autoStart: true,
    requires: [INotebookTracker],
    activate(app, notebooks) {
      app.restored.then(() => {
        for (const { content } of app.shell.widgets("main")) {
          if (content?.hasClass("jp-LinkedOutputView")) redraw(content, notebooks);
        }
      });
    },
  };
}
