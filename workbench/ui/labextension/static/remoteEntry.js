// A JupyterLab extension with no build step. JupyterLab asks of a prebuilt extension only that it
// register `init` and `get`, and hands it every module that it needs through `init`.
(() => {
  "use strict";

  const MAGIC = /^\s*%%metal(\s|$)/;
  const ARM = '__import__("workbench.ui.dashboard.captures", fromlist=["_"]).arm()';
  const ICON = `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3" fill="#616161" fill-rule="evenodd" d="M12 2a10 10 0 1 0 0 20 10 10 0 0
    0 0-20zm0 2a8 8 0 1 1 0 16 8 8 0 0 1 0-16zm0 3a5 5 0 1 0 0 10 5 5 0 0 0 0-10z"/></svg>`;

  const words = (text) => new RegExp(`^(${text.trim().split(/\s+/).join("|")})$`);
  const KEYWORD = words(`
    kernel device constant threadgroup thread alignas auto break case class const constexpr
    continue decltype default do else enum for if inline namespace operator private public return
    signed sizeof static static_assert struct switch template this typedef typename union unsigned
    using void volatile while true false nullptr (static|reinterpret|const)_cast as_type
    (packed_)?(bool|u?char|u?short|u?int|u?long|half|bfloat|float)([234](x[234])?)?
    (u?int|b?float|complex)\\d+_t size_t ptrdiff_t vec matrix array atomic(_u?int|_float|_bool)?
    simdgroup_(matrix|(half|bfloat|float)8x8)`);
  const BUILTIN = words(`
    (dispatch_)?(thread|threadgroup|simdgroup|quadgroup)s?_(position_in|index_in|per)_\\w+
    thread_execution_width grid_(origin|size) threadgroup_barrier (simd|simdgroup|quad|atomic)_\\w+
    mem_(flags|none|device|threadgroup) memory_order_\\w+ metal fast precise`);

  // A word of the magic's line. Its flags stand out from the Python between them.
  function magicToken(stream, state) {
    const [word] = stream.match(/^(#.*|\S+)/);
    if (stream.match(/^\s*$/)) state.begun = !word.endsWith("\\"); // The line may continue.
    if (word.startsWith("#")) return "comment";
    if (/^(--[a-z]|-[ioDT]$)/.test(word)) return "propertyName";
    return word === "%%metal" ? "meta" : null;
  }

  function token(stream, state) {
    if (stream.eatSpace()) return null;
    if (!state.begun) return magicToken(stream, state);
    if (state.comment || stream.match("/*")) {
      state.comment = !stream.match(/^.*?\*\//);
      if (state.comment) stream.skipToEnd();
      return "comment";
    }
    if (stream.match(/^\/\/.*/)) return "comment";
    if (stream.match(/^(#\s*include\s*<.*?>|#\s*\w+|\[\[.*?\]\])/)) return "meta";
    if (stream.match(/^(["'])(\\.|.)*?(\1|$)/)) return "string";
    if (stream.match(/^\.?\d([eEpP][-+]|[\w.'])*/)) return "number";
    if (stream.match(/^[-+*/%=<>!&|^~?]/)) return "operator";
    if (stream.match(/^\w+/)) {
      const word = stream.current();
      return KEYWORD.test(word) ? "keyword" : BUILTIN.test(word) ? "variableName.standard" : null;
    }
    const character = stream.next();
    state.depth = Math.max(0, state.depth + "{(".includes(character) - ")}".includes(character));
    return null;
  }

  const METAL = {
    name: "metal",
    startState: () => ({ begun: false, comment: false, depth: 0 }),
    token,
    indent: (state, after, { unit }) => Math.max(0, state.depth - /^[)}]/.test(after)) * unit,
    languageData: { commentTokens: { line: "//" }, indentOnInput: /^\s*\}$/ },
  };

  async function highlighting() {
    const { Compartment, EditorState, Prec } = await load("@codemirror/state");
    const { StreamLanguage } = await load("@codemirror/language");
    const { EditorExtensionRegistry, IEditorExtensionRegistry } =
      await load("@jupyterlab/codemirror");
    const metal = Prec.highest(StreamLanguage.define(METAL));
    const none = [];
    const languageOf = (text) => (MAGIC.test(text) ? metal : none);

    function factory({ inline, model }) {
      if (!inline) return null; // A file, not a cell.
      const slot = new Compartment();
      const follow = EditorState.transactionExtender.of((change) => {
        const language = languageOf(change.newDoc.sliceString(0, 200));
        return language === slot.get(change.startState)
          ? null
          : { effects: slot.reconfigure(language) };
      });
      const start = slot.of(languageOf(model.sharedModel.getSource()));
      return EditorExtensionRegistry.createImmutableExtension([start, follow]);
    }

    return {
      id: "metal-workbench:highlighting",
      description: "Highlights %%metal cells as Metal.",
      autoStart: true,
      requires: [IEditorExtensionRegistry],
      activate: (_, registry) => registry.addExtension({ name: "metal-workbench", factory }),
    };
  }

  async function capture() {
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
      const plugins = await Promise.all([highlighting(), capture()]);
      return () => ({ __esModule: true, default: plugins });
    },
  };
})();
