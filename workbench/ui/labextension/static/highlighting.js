// Highlights %%metal cells and .metal files.

const MIME = "text/x-metal";
const MAGIC = /^\s*%%metal(\s|$)/;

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
    if (KEYWORD.test(word)) return "keyword";
    return BUILTIN.test(word) ? "variableName.standard" : "variableName";
  }
  const character = stream.next();
  state.depth = Math.max(0, state.depth + "{(".includes(character) - ")}".includes(character));
  return null;
}

// A cell starts with the magic's line, and a file does not.
const parser = (isFile) => ({
  name: "metal",
  startState: () => ({ begun: isFile, comment: false, depth: 0 }),
  token,
  indent: (state, after, { unit }) => Math.max(0, state.depth - /^[)}]/.test(after)) * unit,
  languageData: { commentTokens: { line: "//" }, indentOnInput: /^\s*\}$/ },
});

export default async function highlighting(load) {
  const { Compartment, EditorState, Prec } = await load("@codemirror/state");
  const { LanguageSupport, StreamLanguage } = await load("@codemirror/language");
  const { EditorExtensionRegistry, IEditorExtensionRegistry, IEditorLanguageRegistry } =
    await load("@jupyterlab/codemirror");
  const { ContextCompleterProvider } = await load("@jupyterlab/completer");
  const { fileIcon } = await load("@jupyterlab/ui-components");
  const metal = Prec.highest(StreamLanguage.define(parser(false)));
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

  function activate(app, extensions, languages) {
    extensions.addExtension({ name: "metal-workbench", factory });
    const support = new LanguageSupport(StreamLanguage.define(parser(true)));
    languages.addLanguage({ name: "Metal", mime: MIME, extensions: ["metal"], support });
    app.docRegistry.addFileType({
      name: "metal",
      displayName: "Metal File",
      extensions: [".metal"],
      mimeTypes: [MIME],
      icon: fileIcon,
    });

    // It would add any word of the cell, and any flag, to what the kernel knows to fit.
    const { prototype } = ContextCompleterProvider;
    const { isApplicable } = prototype;
    prototype.isApplicable = async function (context) {
      const isMetal = MAGIC.test(context.editor?.model.sharedModel.getSource() ?? "");
      return !(isMetal && context.session?.kernel) && isApplicable.call(this, context);
    };
  }

  return {
    id: "metal-workbench:highlighting",
    description: "Highlights %%metal cells and .metal files.",
    autoStart: true,
    requires: [IEditorExtensionRegistry, IEditorLanguageRegistry],
    activate,
  };
}
