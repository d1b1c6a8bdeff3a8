// A JupyterLab extension with no build step. JupyterLab asks of a prebuilt extension only that it
// register `init` and `get`, and hands it every module that it needs through `init`.
(() => {
  "use strict";

  const PLUGINS = ["highlighting.js", "capture.js", "panel.js", "output_views.js", "sliders.js"];
  const here = document.currentScript.src;

  let shared;
  async function load(name) {
    const versions = Object.values(shared[name]);
    return (await (versions.find((version) => version.loaded) ?? versions[0]).get())();
  }

  (window._JUPYTERLAB ??= {})["metal-workbench"] = {
    init(scope) {
      shared = scope;
    },
    async get() {
      const make = async (file) => (await import(new URL(file, here))).default(load);
      const plugins = await Promise.all(PLUGINS.map(make));
      return () => ({ __esModule: true, default: plugins });
    },
  };
})();
