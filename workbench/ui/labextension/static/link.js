// The page's end of the side panel's link to a kernel. lab_link.py is the other, and explains it.

const TARGET = "metal-workbench";
const PROTOCOL = 1;
const RENEWAL = 30_000;
const PAGE = `${Math.random()}`;
const RESTARTING = "The kernel is restarting.";
const LACKS = "This kernel lacks the metal-workbench package, or has an older one.";
const STOPPED = {
  restarting: RESTARTING,
  autorestarting: RESTARTING,
  dead: "The kernel has died. Restart it.",
  terminating: "The kernel is shutting down.",
};

// In a namespace of its own, and with no error left behind for %debug to find.
const LOAD = `exec("""
try:
    from workbench.ui.loading import load_extension
    load_extension()
except Exception as error:
    print(f"{type(error).__name__}: {error}")
""", {})`;

export class Link {
  #messages;
  #listener;
  #session = null;
  #kernel = null; // While it can be reached.
  #wants = "gauge";
  #asked = 0; // Counts the questions, so that a late answer is dropped.

  // `listener` has `receive(message, buffers)`, and `say(reason)` for when there is nothing to show.
  constructor(KernelMessage, listener) {
    [this.#messages, this.#listener] = [KernelMessage, listener];
    setInterval(() => this.#kernel && this.#watch(false), RENEWAL);
  }

  // Follow a notebook's session, or none.
  follow(session) {
    for (const signal of ["kernelChanged", "statusChanged", "connectionStatusChanged"]) {
      this.#session?.[signal].disconnect(this.#update, this);
      session?.[signal].connect(this.#update, this);
    }
    this.#session = session;
    this.#update();
  }

  // "gauge" runs nothing in the kernel. "panel" loads the extension there, if it is not loaded.
  want(wants) {
    if (wants === this.#wants) return;
    this.#wants = wants;
    if (this.#kernel) this.#watch(true);
  }

  click(content) {
    if (this.#kernel) this.#request("shell", content);
  }

  #obstacle(kernel) {
    if (!this.#session) return "Open a notebook to see its devices and memory.";
    if (!kernel) return "This notebook has no kernel.";
    if (kernel.status in STOPPED) return STOPPED[kernel.status];
    if (kernel.connectionStatus !== "connected") return "Connecting to the kernel…";
    const spec = this.#session.specsManager.specs?.kernelspecs[kernel.name];
    return spec && spec.language !== "python" ? "This notebook's kernel does not run Python." : "";
  }

  #update() {
    const kernel = this.#session?.session?.kernel;
    const obstacle = this.#obstacle(kernel);
    if (!obstacle && kernel === this.#kernel) return;
    if (this.#kernel) {
      const { isDisposed, connectionStatus, status } = this.#kernel;
      if (!isDisposed && connectionStatus === "connected" && !(status in STOPPED)) {
        this.#request("control", { page: PAGE, wants: "", fresh: false });
      }
      this.#kernel.iopubMessage.disconnect(this.#hear, this);
    }
    this.#asked++;
    this.#kernel = obstacle ? null : kernel;
    this.#listener.say(obstacle || "Connecting to the kernel…");
    this.#kernel?.iopubMessage.connect(this.#hear, this);
    if (this.#kernel) this.#watch(true);
  }

  #hear(_, { header, content, buffers }) {
    if (header.msg_type !== "comm_msg" || content.comm_id !== TARGET) return;
    if (content.data.changed) this.#watch(true); // The extension was loaded or unloaded.
    else this.#listener.receive(content.data, buffers);
  }

  // Resolves to the reply's content, or to null if the kernel has gone.
  async #request(channel, content) {
    const kernel = this.#kernel;
    const message = this.#messages.createMessage({
      msgType: "comm_info_request",
      channel,
      session: kernel.clientId,
      username: kernel.username,
      content: { ...content, target_name: TARGET, protocol: PROTOCOL },
    });
    const send = channel === "shell" ? kernel.sendShellMessage : kernel.sendControlMessage;
    const reply = await send.call(kernel, message, true).done.catch(() => null);
    return reply?.content;
  }

  async #watch(fresh) {
    const asked = fresh ? ++this.#asked : this.#asked;
    const reply = await this.#request("control", { page: PAGE, wants: this.#wants, fresh });
    if (!reply || asked !== this.#asked) return;
    if (reply.problem) {
      this.#listener.say(reply.problem);
    } else if (!reply.protocol) {
      if (!fresh) return;
      this.#listener.say("Waiting for the kernel…");
      if (this.#wants === "panel") this.#load(asked);
    } else if (reply.protocol !== PROTOCOL) {
      const older = reply.protocol < PROTOCOL ? "the kernel's" : "JupyterLab's";
      this.#listener.say(`Upgrade metal-workbench in ${older} environment.`);
    }
  }

  async #load(asked) {
    const run = this.#kernel.requestExecute({ code: LOAD, silent: true, stop_on_error: false });
    let printed = "";
    run.onIOPub = ({ content }) => (printed += content.name === "stdout" ? content.text : "");
    const reply = await run.done.catch(() => null);
    if (!reply || asked !== this.#asked) return;
    if (reply.content.status === "aborted") this.#watch(true); // An earlier cell failed.
    else if (printed) this.#listener.say(`${LACKS} (${printed.trim()})`);
  }
}
