// Each move of a slider makes the kernel busy and then idle, and each change makes JupyterLab fetch
// another icon for the browser's tab. While pictures keep coming, this holds the icon at busy.

const QUIET_MILLISECONDS = 250;

export default async function sliders(load) {
  const { ILabStatus } = await load("@jupyterlab/application");

  return {
    id: "metal-workbench:sliders",
    description: "Keeps the tab's icon from flickering while a kernel follows a slider.",
    autoStart: true,
    requires: [ILabStatus],
    activate(_, status) {
      const hold = ({ target }) => {
        if (!target.matches?.(".wb-interact img")) return;
        const busy = status.setBusy();
        setTimeout(() => busy.dispose(), QUIET_MILLISECONDS);
      };
      document.addEventListener("load", hold, true);
    },
  };
}
