// Puts the markup that dashboard.py writes in place, and sends back the clicks.

// The capture states in which each button works.
const ENABLED = { start: ["idle"], arm: ["idle"], stop: ["recording", "armed"] };

// The kernel sends plotly's script on first use, so no network is needed.
function loadPlotly(model) {
  model.plotlyLoaded ??= globalThis.workbenchPlotly ?? new Promise((resolve) => {
    model.on("msg:custom", (message, buffers) => {
      if (!message.plotly) return;
      const module = { exports: {} };
      const script = new TextDecoder().decode(buffers[0]);
      // With `define` hidden, it exports to `module` even where RequireJS is loaded.
      new Function("module", "exports", "define", script)(module, module.exports);
      resolve((globalThis.workbenchPlotly = module.exports));
    });
    model.send({ action: "plotly" });
  });
  return model.plotlyLoaded;
}

function render({ model, el }) {
  el.innerHTML = model.get("_frame");
  const all = (selector) => [...el.querySelectorAll(selector)];
  const follow = (name, apply) => {
    const update = () => apply(model.get(name));
    model.on(`change:${name}`, update);
    update();
  };

  for (const slot of all("[data-slot]")) {
    follow(`_${slot.dataset.slot}`, (markup) => (slot.innerHTML = markup));
  }
  follow("_capturing", (state) => {
    el.firstChild.dataset.capturing = state;
    for (const [action, states] of Object.entries(ENABLED)) {
      el.querySelector(`[data-action=${action}]`).disabled = !states.includes(state);
    }
  });
  follow("_tab", (open) => {
    for (const tab of all("[role=tab]")) tab.setAttribute("aria-selected", tab.value === open);
    for (const panel of all("[role=tabpanel]")) panel.hidden = panel.dataset.tab !== open;
  });

  // A figure is drawn only where it can be seen, and again when its place changes size.
  const figures = new Map();
  const visible = new Set();
  const draw = async (place) => {
    if (!figures.has(place) || !visible.has(place)) return;
    const plotly = await loadPlotly(model);
    const { data, layout, config } = structuredClone(figures.get(place));
    if (!place.clientWidth) return;
    const fitted = { ...layout, width: place.clientWidth };
    await plotly.react(place, data, fitted, { ...config, responsive: false });
  };
  const sight = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      visible[isIntersecting ? "add" : "delete"](target);
      if (isIntersecting && target.dataset.plot === "history" && !figures.has(target)) {
        model.send({ action: "replot" });
      }
      draw(target);
    }
  });
  const width = new ResizeObserver((entries) => entries.forEach(({ target }) => draw(target)));
  for (const place of all("[data-plot]")) {
    sight.observe(place);
    width.observe(place);
  }

  model.on("msg:custom", ({ place, figure, done }) => {
    if (done) for (const waiting of all("[aria-busy]")) waiting.removeAttribute("aria-busy");
    if (figure) {
      const target = el.querySelector(`[data-plot=${place}]`);
      figures.set(target, figure);
      draw(target);
    }
  });

  el.addEventListener("click", ({ target }) => {
    const button = target.closest("button[data-action]");
    if (!button) return;
    const fields = all("input").map((box) => [
      box.name,
      box.type === "checkbox" ? box.checked : box.value,
    ]);
    const value = button.getAttribute("aria-selected") === "true" ? "" : button.value;
    button.setAttribute("aria-busy", true); // A running cell makes a click wait.
    model.send({ ...Object.fromEntries(fields), action: button.dataset.action, value });
  });
  el.addEventListener("keydown", ({ key, target }) => {
    if (key === "Enter" && target.name) el.querySelector(`[data-action=${target.name}]`)?.click();
  });
  // Keeps JupyterLab from taking Enter and Space for its own shortcuts.
  el.dataset.lmSuppressShortcuts = true;

  return () => {
    sight.disconnect();
    width.disconnect();
    for (const place of figures.keys()) globalThis.workbenchPlotly?.purge(place);
  };
}

export default { render };
